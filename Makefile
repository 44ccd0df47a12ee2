PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
READY := .venv/.ready
SAIL := .venv/.sail
SPARK := .venv/peers/spark

.PHONY: demo test sail test-spark test-mysql test-ceph test-zones versions faults lint installs bench bench-smoke docs pins

demo: $(READY)
	$(BIN)/querylane-tui demo demo

test: $(READY)
	$(BIN)/pytest -n auto

sail: $(SAIL)

test-spark: $(SAIL) $(SPARK)/.ready
	SPARK_SUBMIT=$(abspath $(SPARK))/bin/spark-submit $(BIN)/pytest tests/spark

test-mysql: $(READY)
	MYSQLD="$(or $(MYSQLD),mysqld)" $(BIN)/pytest tests/core/connectors/test_database*.py tests/core/delivery -k mysql

test-ceph: $(READY)
	scripts/try-ceph.sh

# UTC, as on most servers, and a zone that is east of it and off the hour.
test-zones: $(READY)
	TZ=UTC $(BIN)/pytest -n auto -m zones
	TZ=Asia/Kolkata $(BIN)/pytest -n auto -m zones

versions: $(READY)
	NEWEST_PYTHON=$(NEWEST_PYTHON) scripts/try-versions.sh

faults: $(READY)
	LONG_RUN=1 $(BIN)/pytest -n auto tests/faults tests/core/connectors/test_database_sync.py tests/app/test_random_input.py tests/core/sql/test_directives.py tests/core/gates/test_pa*.py

lint: $(SAIL)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

installs: $(READY)
	scripts/try-installs.sh

bench: $(SAIL)
	$(BIN)/python -m benchmarks $(ONLY)

bench-smoke: $(SAIL)
	SMOKE=1 $(BIN)/python -m benchmarks $(ONLY)

docs: $(READY)
	$(BIN)/python scripts/make_docs.py

pins:
	scripts/pin.sh

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "querylane-tui needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

$(SAIL): $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev-spark]'
	@touch $@

$(SPARK)/.ready:
	$(PYTHON) -m venv $(SPARK)
	$(SPARK)/bin/pip install --quiet 'pyspark>=4,<5'
	@touch $@
