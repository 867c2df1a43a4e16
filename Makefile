PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint cuda

setup: .venv/installed
	@sh scripts/system-packages.sh

.venv/installed: pyproject.toml constraints.txt
	@sh scripts/system-packages.sh
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

# DATA reaches the shell as a variable, so any path stays one word.
demo: setup
	$(BIN)/quark demo $${DATA:+--data "$$DATA"}

test: setup
	@sh scripts/system-packages.sh test
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compiles the CUDA kernels for an old and a new GPU. It needs nvcc, but no GPU.
cuda: setup
	$(BIN)/python -m quark_ns.cuda.build sm_75 sm_90
