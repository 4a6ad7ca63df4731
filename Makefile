PYTHON ?= python3
VENV ?= .venv
# A folder with Multi30k's raw text files, for `make bench`.
DATA ?= data/multi30k
TESTS ?= -m "not slow"

.PHONY: demo test lint bench

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(VENV)/.installed
	TF_CPP_MIN_LOG_LEVEL=3 $(VENV)/bin/python examples/g2p.py

test: $(VENV)/.installed
	$(VENV)/bin/pytest --quiet --numprocesses 2 --dist loadgroup $(TESTS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable ".[bench]"
	$(VENV)/bin/python benchmarks/run.py $(DATA) $(BENCH)
