PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test faults lint installs bench docs pins

demo: $(READY)
	$(BIN)/querylane-tui demo demo

test: $(READY)
	$(BIN)/pytest -n auto

faults: $(READY)
	LONG_RUN=1 $(BIN)/pytest -n auto tests/faults tests/core/sql/test_directives.py tests/core/gates/test_pa*.py

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

installs: $(READY)
	scripts/try-installs.sh

bench: $(READY)
	$(BIN)/python -m benchmarks $(ONLY)

docs: $(READY)
	$(BIN)/python scripts/make_docs.py

pins:
	scripts/pin.sh

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "querylane-tui needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
