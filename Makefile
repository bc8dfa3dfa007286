PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test lint bench kills

demo: .venv/ready
	$(BIN)/python notebooks/execute.py notebooks/01-quickstart.ipynb

lab: .venv/ready
	$(BIN)/jupyter lab notebooks/01-quickstart.ipynb

test: .venv/ready
	$(BIN)/pytest -q -n 3

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
