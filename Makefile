PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test lint bench kills

demo: .venv/ready
	$(BIN)/python notebooks/execute.py notebooks/01-quickstart.ipynb

lab: .venv/ready
	$(BIN)/jupyter lab notebooks/01-quickstart.ipynb

test: .venv/ready
	$(BIN)/pytest -q -n 3 --dist loadgroup

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS=--quick for a short run, ARGS=--write to update docs/performance.md.
bench: .venv-bench/ready
	.venv-bench/bin/python -m tests.benchmarks.peers $(ARGS)

.venv-bench/ready: pyproject.toml tests/benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable . --requirement tests/benchmarks/peers/requirements.txt
	touch $@

kills: .venv/ready
	$(BIN)/python -m tests.kill_campaign 1000

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
