PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# pytest keeps the tests that it has rewritten only where Python may write bytecode.
unexport PYTHONDONTWRITEBYTECODE

# The tests sync thousands of small journals, which is much quicker in memory, where there is room.
IN_MEMORY = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 1000000 {print "TMPDIR=/dev/shm"}')

.PHONY: demo install test test-llm test-install test-freqtrade test-gate test-systemd lint chaos bench schemas pins compiled

demo: .venv/installed
	@$(BIN)/kestrel demo

install: .venv/installed

test: compiled
	$(IN_MEMORY) $(BIN)/python -m pytest -n auto --dist worksteal -q

# LLM_URL=http://host:port/v1 LLM_MODEL=name picks the model; see docs/reference/contributing.md.
test-llm: .venv/installed-dev
	$(BIN)/python -m pytest -m llm -q -s tests/advisor/test_real_model.py

test-install: .venv/installed-dev
	$(BIN)/python -m pytest -m packaging -q tests/test_install.py

test-freqtrade: .venv/installed-dev
	$(BIN)/python -m pytest -m freqtrade -q tests/test_freqtrade.py

test-gate: .venv/installed-dev
	$(IN_MEMORY) $(BIN)/python -m pytest -m freqtrade -q tests/test_freqtrade_gate.py

# As root, with mmdebstrap and qemu: see docs/reference/contributing.md.
test-systemd: .venv/installed-dev
	$(BIN)/python -m tests.systemd

lint: .venv/installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-logo

chaos: compiled
	$(BIN)/python -m tests.chaos

bench: compiled
	$(BIN)/python -m benchmarks

schemas: .venv/installed-dev
	$(BIN)/python -m tests.docs.schemas
	$(BIN)/python -m tests.docs.settings_page

pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet '.[dev]'
	(head -n 1 constraints.txt; build/pins/bin/pip freeze --exclude kestrel) > build/constraints.txt
	mv build/constraints.txt constraints.txt

# As an install does, so that the many processes start as fast as a user's.
compiled: .venv/installed-dev
	@$(BIN)/python -m compileall -q kestrel

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Kestrel needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -c constraints.txt -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -c constraints.txt -e '.[dev]'
	@touch $@ .venv/installed
