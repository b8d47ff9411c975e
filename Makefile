PYTHON ?= python3
BIN := .venv/bin
TORCH := build/torch
# Each is a folder of tests/ with a target of its own, which `make test` leaves out.
SLOW := jobs explain api cli dashboards hostile confinement manual lab

.PHONY: install demo test test-slow $(SLOW:%=test-%) test-runtimes test-torch test-gpu
.PHONY: test-pythons test-containers
.PHONY: lint check-migrations contract lock

install: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements-dev.txt --editable .
	touch $@

demo: install
	$(BIN)/onnxlab demo --folder build/demo

test: install
	$(BIN)/pytest $(SLOW:%=--ignore tests/%) --ignore tests/containers

test-slow: $(SLOW:%=test-%)

# Its workers are scripted, so no test minds a busy neighbour.
test-api: PROCESSES := --numprocesses 2 --dist worksteal

$(SLOW:%=test-%): test-%: install
	$(BIN)/pytest $(PROCESSES) tests/$*

# It needs root. docs/operations.md says what it does.
test-containers: install
	$(BIN)/pytest tests/containers

test-runtimes: install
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

test-pythons: install
	.ci/test-pythons

test-gpu: install
	$(BIN)/pytest -m gpu tests/runtimes

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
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
