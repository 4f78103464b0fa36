# Needs Python 3.11 or later. Choose another with: make demo PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
# An editable install takes no compiled kernels, so it can spare their build's requirements.
INSTALL := HATCH_BUILD_NO_HOOKS=true $(BIN)/python -m pip install -q -e
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all lint calibrate bench docs

demo: .venv/installed
	$(BIN)/bayesreg crosscheck models/diabetes_lasso.toml

test: .venv/installed-test
	$(PYTEST) -m "not slow"

test-all: .venv/installed-test
	$(PYTEST)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

calibrate: .venv/installed-test
	$(BIN)/python -m calibration.samplers
	$(BIN)/python -m calibration.groups
	$(BIN)/python -m calibration.classes
	$(BIN)/python -m calibration.crosscheck
	$(BIN)/python -m calibration.coverage
	$(BIN)/python -m calibration.loo

bench: .venv/installed-test
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/installed-test
	$(BIN)/python -m bayesreg._support > docs/support.md
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[test]" --no-compile
	@# Quicker than pip, which would use one core and take in each package's own tests.
	-$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib bayesreg
	touch $@ .venv/installed
