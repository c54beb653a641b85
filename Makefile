# `make lab` and `make test` need only Python 3.11 or newer. They create the environment on first use.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_ARGS ?= -n 2 --dist loadgroup
LAB_ARGS ?=
OLDEST ?= .venv-oldest
WINDOWS ?= .venv-windows
WINDOWS_TESTS ?= tests/environments tests/graph tests/model tests/views/test_drawing.py tests/cli/test_places.py \
	tests/runtime/test_execute.py tests/compare/test_references.py

# The tests start Python hundreds of times, and each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test test-slow test-oldest test-windows test-other-build check

# One test runs the worker on a second version of onnxruntime, if that environment has been built.
other_python = $(if $(wildcard $(1)/.installed*),ONNX_INSPECTOR_OTHER_PYTHON=$(abspath $(1))/bin/python)

# Containers often have no user but root.
lab: $(VENV)/.installed-torch
	$(BIN)/python -m jupyterlab --allow-root --LabApp.default_url=/lab/tree/notebooks/01-tour.ipynb $(LAB_ARGS)

test: $(VENV)/.installed-test
	$(call other_python,$(OLDEST)) $(BIN)/python -m pytest -m "not slow" $(PYTEST_ARGS)

test-slow: $(VENV)/.installed-test
	$(BIN)/python -m pytest -m slow $(PYTEST_ARGS)

test-oldest: $(OLDEST)/.installed
	$(call other_python,$(VENV)) $(OLDEST)/bin/python -m pytest $(PYTEST_ARGS)

test-windows:
	PYTHON=$(PYTHON) tests/environments/windows.sh $(WINDOWS) -m pytest $(WINDOWS_TESTS)

test-other-build:
	PYTHON=$(PYTHON) tests/environments/other_build.sh

check: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

# The stem names the extra to install.
$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[$*]'
	touch $@

$(OLDEST)/.installed: pyproject.toml tests/environments/oldest.sh tests/environments/oldest.txt
	tests/environments/oldest.sh $(OLDEST)
	touch $@
