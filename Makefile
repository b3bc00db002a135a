PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Each core has a worker already, and idle BLAS threads spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-long lint docs bench wheel platforms

demo: $(VENV)/.installed
	$(BIN)/python -m keenfit.demo

test: $(VENV)/.installed-test
	$(PYTEST) -m "not long"

test-long: $(VENV)/.installed-test
	$(PYTEST) -m long

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/flavour.py
	$(BIN)/python benchmarks/posterior.py

# Builds the wheel, installs it into a clean environment and runs it away from the source.
wheel:
	PYTHON=$(PYTHON) scripts/check_install.sh wheel

platforms: $(VENV)/.installed-test
	PYTHON=$(BIN)/python scripts/platforms.sh

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
