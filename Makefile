PYTHON ?= python3
# How many processes share the tests that do not mind a busy machine.
PROCESSES = 2
BIN := .venv/bin
TORCH := build/torch
SOURCE := onnxlab api cli dashboards db workers
# `make test-api` and the like run one folder of tests/, in one process.
FOLDERS := api cli confinement dashboards deployment explain hostile jobs lab manual

# The tests start thousands of Pythons, and without bytecode each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE
# A file's tests stay in one process and in order. tests/suites.py puts the longest files first.
IN_PARALLEL = --numprocesses $(PROCESSES) --dist loadfile --no-loadscope-reorder
# Coverage of the packages in COVER counts only what runs in pytest's own processes. A confined
# process cannot write a coverage file, and commands, servers and workers are left out with them.
COVERAGE = $(if $(COVER),$(COVER:%=--cov=%) --cov-report term:skip-covered)

.PHONY: install bytecode demo test test-slow test-alone $(FOLDERS:%=test-%)
.PHONY: test-containers test-runtimes test-torch test-pythons test-gpu test-windows coverage
.PHONY: lint check-migrations contract lock

install: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements-dev.txt --editable .
	touch $@

# A confined process cannot write bytecode, so it is compiled for it.
bytecode: install
	$(BIN)/python -m compileall -q $(SOURCE)

demo: bytecode
	$(BIN)/onnxlab demo --folder build/demo

test: bytecode
	$(BIN)/pytest $(IN_PARALLEL) $(COVERAGE) -m quick

# Many of these wait for leases and servers, which leaves room for one more process.
test-slow: PROCESSES = 3
test-slow: bytecode
	$(BIN)/pytest $(IN_PARALLEL) -m slow

# These judge real timings, so nothing else should be running.
test-alone: bytecode
	$(BIN)/pytest -m alone

$(FOLDERS:%=test-%): test-%: bytecode
	$(BIN)/pytest tests/$*

# It needs root. docs/operations.md says what it does.
test-containers: install
	$(BIN)/pytest tests/containers

test-runtimes: bytecode
	.ci/install-runtimes
	$(BIN)/pytest -m runtimes tests/runtimes

# pip, unlike uv, follows PIP_FIND_LINKS and PIP_EXTRA_INDEX_URL, which can offer a CPU-only build.
$(TORCH)/installed: pyproject.toml requirements-dev.txt | install
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install --quiet --no-compile --no-deps torch==2.13.0
	$(BIN)/uv pip install --quiet --python $(TORCH)/bin/python \
		--constraint requirements-dev.txt --editable '.[torch]' pytest
	touch $@

test-torch: $(TORCH)/installed
	$(TORCH)/bin/pytest -m torch tests/export

test-windows: bytecode
	.ci/install-windows
	$(BIN)/pytest -m windows tests/systems

test-pythons: install
	.ci/test-pythons

test-gpu: bytecode
	$(BIN)/pytest -m gpu tests/runtimes

# Measuring coverage slows the API's tests, so CI measures only that of `make test`.
coverage: COVER = onnxlab onnxlab_api onnxlab_cli onnxlab_dashboards onnxlab_db onnxlab_workers
coverage: bytecode
	$(BIN)/pytest $(IN_PARALLEL) $(COVERAGE) -m 'quick or slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/windows --follow-imports silent \
		--module onnxlab.host.windows --module onnxlab.probe.this_process
	$(BIN)/lint-imports

check-migrations: install
	$(BIN)/python -m onnxlab_db.migrate check

contract: install
	$(BIN)/python -m tests.contract.surface

# With no prerequisite, so that it is never overwritten: the database keeps its first password.
.env:
	@umask 077; { \
		for name in POSTGRES_PASSWORD REDIS_PASSWORD ONNXLAB_WORKER_TOKEN; do \
			echo $$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n'); \
		done; \
		echo LAB_ADDRESS=$(or $(LAB_ADDRESS),$(shell uname -n)); \
	} > $@

lock: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command "make lock" pyproject.toml --output-file requirements-dev.txt
