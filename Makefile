# Every target sets up its own virtual environment. Python 3.11 or later is all it needs.
# By default it is the newest on this machine, which allows the newest jax.
PYTHON ?= $(shell python3 tools/newest_python.py)
VENV ?= .venv
PINS ?=
RELEASES ?=
MINUTES ?= 10
SEED ?=
RUN = $(VENV)/bin/python -m
PYTEST = $(RUN) pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-slow fuzz lint benchmark accuracy releases tables wheel

demo: $(VENV)/ready
	@$(RUN) examples.demo

test: $(VENV)/ready
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/ready
	$(PYTEST) -m slow

fuzz: $(VENV)/ready
	$(RUN) tests.generator --minutes=$(MINUTES) $(if $(SEED),--seed=$(SEED))

lint: $(VENV)/ready
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

benchmark: $(VENV)/ready
	$(RUN) benchmarks.operators
	$(RUN) benchmarks.costs
	$(RUN) benchmarks.workloads
	$(RUN) benchmarks.passes
	$(RUN) benchmarks.tracing
	$(RUN) benchmarks.cliffs
	$(RUN) benchmarks.formulas
	$(RUN) benchmarks.cures
	$(RUN) benchmarks.tuning
	$(RUN) benchmarks.reproducing
	$(RUN) benchmarks.audits

accuracy: $(VENV)/ready
	$(RUN) tools.prove

releases: $(VENV)/ready
	$(RUN) tools.check_releases $(RELEASES)

tables: $(VENV)/ready
	$(RUN) tools.generate_tables
	$(RUN) tools.generate_rounding
	$(RUN) tools.generate_narrow

wheel: $(VENV)/ready
	$(RUN) pip wheel --no-deps --wheel-dir dist .

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet --editable '.[test,lint]' $(PINS)
	touch $@
