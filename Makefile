PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint

install: $(VENV)/.has-all

demo: $(VENV)/.has-simulation
	$(BIN)/fedweave run --on local

test: $(VENV)/.has-dev
	$(BIN)/pytest $(PYTEST_OPTIONS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedweave needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that each target installs only what it needs, once.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --compile --editable ".[$*]"
	touch $@
