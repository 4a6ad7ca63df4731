PYTHON ?= python3
VENV ?= .venv
# A folder with Multi30k's raw text files, for `make bench`.
DATA ?= data/multi30k
TESTS ?= -m "not slow"
WORKERS ?= 2
# For `make web`.
MODEL ?= saved_models/en_de.keras
PORT ?= 8000

.PHONY: demo web test lint bench

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(VENV)/.installed
	TF_CPP_MIN_LOG_LEVEL=3 $(VENV)/bin/python examples/g2p.py

web: $(VENV)/.installed
	cd examples/web && npm install --silent --no-audit --no-package-lock
	$(VENV)/bin/keras-tfm export $(MODEL) examples/web/model.tflite --quantize int8 $(if $(PREFIX),--prefix "$(PREFIX)")
	$(VENV)/bin/python -m http.server --bind 127.0.0.1 --directory examples/web $(PORT)

# Where page faults are dear, as in some virtual machines, keeping freed memory halves the time.
test: export GLIBC_TUNABLES ?= glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.arena_max=1
# The workers fill the cores, and the tests' programs take longer to optimize than to run.
test: export OMP_NUM_THREADS ?= 1
test: export TF_NUM_INTRAOP_THREADS ?= 1
test: export TF_NUM_INTEROP_THREADS ?= 1
test: export XLA_FLAGS ?= --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true
test: $(VENV)/.installed
	$(VENV)/bin/pytest --quiet --numprocesses $(WORKERS) --dist loadgroup $(TESTS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable ".[bench]"
	$(VENV)/bin/python benchmarks/run.py $(DATA) $(BENCH)
