PYTHON ?= python3
BIN := .venv/bin
NEEDS := PYTHON=$(PYTHON) sh .ci/system-packages
FAST := -n 2 --dist loadfile -m 'not slow'

.PHONY: demo test test-fast lint format bench bench-wide bench-page examples docs

demo: .venv/.installed
	@$(NEEDS) pango
	$(BIN)/reportgen examples/fraud.csv --config examples/fraud.toml -o report.html -o report.pdf

test: .venv/.installed-dev
	@$(NEEDS) pango chromium firefox java git cjk-font
	$(BIN)/pytest -n 2 --dist loadfile

test-fast: .venv/.installed-dev
	@$(NEEDS) pango git cjk-font
	$(BIN)/pytest $(FAST)

lint: .venv/.installed-dev node_modules/.installed
	npx --no eslint
	npx --no tsc
	npx --no -- prettier --check templates/script
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev node_modules/.installed
	npx --no -- prettier --write templates/script
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: .venv/.installed-bench .venv/evidently/.installed
	@$(NEEDS) pango
	@$(BIN)/python -m compileall -q reportgen
	$(BIN)/python -m tests.benchmarks.against_peers

bench-wide: .venv/.installed-bench
	$(BIN)/python -m tests.benchmarks.growth

bench-page: .venv/.installed-dev
	@$(NEEDS) chromium
	$(BIN)/python -m tests.benchmarks.page

examples: .venv/.installed-dev
	$(BIN)/python examples/make_examples.py

# The generated parts of the docs: the README's picture and the option reference.
docs: .venv/.installed-dev
	@$(NEEDS) chromium
	$(BIN)/python -m docs.refresh

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: make PYTHON=python3.15")'
	@$(NEEDS) venv
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@$(BIN)/python -m compileall -q reportgen
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@$(BIN)/python -m compileall -q reportgen
	@touch $@ .venv/.installed

# Only the checks of the page's script need Node.
node_modules/.installed: package.json
	@$(NEEDS) node
	npm install --engine-strict --no-package-lock --no-audit --no-fund --loglevel=error
	@touch $@

# Evidently does not import with the current pandas, so it gets an environment of its own.
.venv/evidently/.installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/evidently
	.venv/evidently/bin/python -m pip install --quiet evidently 'pandas<3'
	@touch $@
