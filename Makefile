PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint bench gpu-check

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

test: setup .venv/node/installed
	@sh scripts/system-packages.sh test
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks every-command --data "$$DATA"

# It installs nothing, so that it runs on a machine with no network and no nerfstudio.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu

# The tests' references for splat files, with a Node that is new enough for them.
.venv/node/installed: .venv/installed
	@sh scripts/system-packages.sh test
	npm install --prefix .venv/node --no-audit --no-fund node@22 @playcanvas/splat-transform@3.13.1 gltf-validator
	touch $@
