# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
PORT ?= 19092
BIN := .venv/bin
TORCH := build/torch
MODEL_TESTS := tests/services/test_models.py
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-services test-floors lint broker reference constraints

demo: .venv/has-package
	@$(BIN)/confacq demo

# A worker for each of two cores, so the numerical libraries must not start threads of their own.
test: .venv/has-tools
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --ignore tests/services

# Against a real schema registry, Label Studio and LLM server, and the models that need torch.
# All are downloaded on the first run.
test-services: .venv/has-tools $(TORCH)/has-torch
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile tests/services --ignore $(MODEL_TESTS)
	$(TORCH)/bin/python -m pytest $(MODEL_TESTS)

# The same tests, with each library at the oldest version that pyproject.toml allows.
test-floors:
	$(PYTHON) -m venv --clear build/floors
	grep -oE '"[a-z][^" ]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > build/floors.txt
	build/floors/bin/python -m pip install --quiet --constraint build/floors.txt --editable '.[test]'
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 build/floors/bin/python -m pytest -n 2 --dist loadfile --ignore tests/services

lint: .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A throwaway Apache Kafka on loopback, until it is stopped. Needs Java and Maven.
broker:
	@exec $(PYTHON) -m tests.broker --port $(PORT)

reference: .venv/has-tools
	$(BIN)/python -m docs.make_reference

# Move every pin to the newest release that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/newest
	build/newest/bin/python -m pip install --quiet --editable '.[test,benchmarks,images,sentence-transformers]'
	build/newest/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("confacq needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/has-tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test]'
	@touch $@ .venv/has-package

# An environment of its own, as torch takes gigabytes and nothing else may come to need it.
$(TORCH)/has-torch: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python -m pip install --quiet --no-compile --constraint constraints.txt \
		--editable '.[text,images,sentence-transformers]' pytest pytest-asyncio
	@touch $@
