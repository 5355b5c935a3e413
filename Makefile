# Each target sets up .venv first. All that it needs is Python 3.11 or later.

PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$python -c 'import tomllib' 2>/dev/null && echo $$python && break; done)
PIP_ZIPAPP ?= https://bootstrap.pypa.io/pip/pip.pyz

python := .venv/bin/python
# pip would compile on one core, and leave out this project.
install = $(python) -m pip install --quiet --no-compile --editable $(1) \
	&& { $(python) -m compileall -qq -j0 .venv/lib emulator runtime_image sandbox || true; }
host_packages := -p ptc_emulator -p ptc_sandbox

.PHONY: demo test lint format bench clients docs schema pins install

demo: .venv/installed
	$(python) -m ptc_emulator demo

test: .venv/installed-test
	$(python) -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile $(ARGS)

lint: .venv/installed-dev
	$(python) -m ruff check
	$(python) -m ruff format --check
	.venv/bin/lint-imports --no-cache
	$(python) -m mypy
	$(python) -m mypy --platform darwin --cache-dir .mypy_cache/darwin $(host_packages)
	$(python) -m mypy --platform win32 --cache-dir .mypy_cache/win32 $(host_packages)

format: .venv/installed-dev
	$(python) -m ruff check --fix-only
	$(python) -m ruff format

bench: .venv/installed-dev
	$(python) -m benchmarks $(ARGS)

clients: .venv/installed-dev
	$(python) -m tests.clients $(ARGS)

docs: .venv/installed-dev
	$(python) -m tests.support.generate_docs

schema: .venv/installed
	$(python) -m ptc_emulator.scripts.schema >emulator/ptc_emulator/scripts/script.schema.json

pins: .venv/installed-dev
	$(python) -m tests.support.pin_libraries

install: .venv/installed-dev

.venv/installed: pyproject.toml | .venv/bin/pip3
	$(call install,.)
	@touch $@

.venv/installed-test: pyproject.toml | .venv/bin/pip3
	$(call install,'.[test]')
	@touch $@ .venv/installed

.venv/installed-dev: pyproject.toml | .venv/bin/pip3
	$(call install,'.[dev]')
	@touch $@ .venv/installed-test .venv/installed

# Debian and Ubuntu package ensurepip and pip apart from Python, so either may be missing.
.venv/bin/pip3:
	$(if $(PYTHON),,$(error Python 3.11 or later was not found. Name it with PYTHON=/path/to/python))
	test -x $(python) || $(PYTHON) -m venv --without-pip .venv
	@$(python) -m ensurepip >/dev/null 2>&1 \
	|| $(PYTHON) -m pip --python $(python) install --quiet pip 2>/dev/null \
	|| { $(python) -c 'import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])' \
		$(PIP_ZIPAPP) .venv/pip.pyz 2>/dev/null && $(python) .venv/pip.pyz install --quiet pip; } \
	|| { echo "This Python has no pip, and $(PIP_ZIPAPP) could not supply one." \
		"On Debian or Ubuntu, run: apt install python3-venv" >&2; exit 1; }
	@# The pip that comes with Python 3.11 takes twice as long over the rest.
	$(python) -m pip install --quiet --upgrade pip
