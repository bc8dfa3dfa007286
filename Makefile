PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test lint bench kills

demo: .venv/demo
	$(BIN)/python notebooks/execute.py notebooks/01-quickstart.ipynb

lab: .venv/demo
	$(BIN)/jupyter lab notebooks/01-quickstart.ipynb

test: .venv/dev
	$(BIN)/pytest -q -n 3 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS=--quick for a short run, ARGS=--write to update docs/performance.md.
bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.peers $(ARGS)

.venv-bench/ready: pyproject.toml benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable . --requirement benchmarks/peers/requirements.txt
	touch $@

kills: .venv/dev
	$(BIN)/python -m tests.kill_campaign 1000

# The file's name is that of the extra to install.
.venv/demo .venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, this takes a minute."
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@
