BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# An interpreter's version, or nothing if it is too old or doesn't run. Keep to GNU make 3.81, as on macOS.
version = $(shell $(1) -c 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1 && $(1) --version)
CANDIDATES := python3 python3.13 python3.12 python3.11 python3.14 python
FOUND = $(or $(PYTHON),$(firstword $(foreach name,$(CANDIDATES),$(if $(call version,$(name)),$(name)))),python3)
TOO_OLD = ncekit needs Python 3.11 or newer, and $(FOUND) is $(or $(shell $(FOUND) --version 2>&1 | grep '^Python'),missing). \
  Install one from python.org, or name one: make PYTHON=/path/to/python3.13

# .venv is kept if its Python still runs, is new enough, and is the one that PYTHON names, if any.
KEPT := $(call version,$(BIN)/python)
ifdef PYTHON
ifneq ($(KEPT),$(call version,$(PYTHON)))
KEPT :=
endif
endif

.PHONY: demo test types suite manual new-venv

demo: .venv/.core
	$(BIN)/ncekit demo

test: .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --jobs 2 suite types manual

types:
	$(BIN)/mypy

manual: .venv/.extras
	$(BIN)/mkdocs build --strict

suite:
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

new-venv:
	$(if $(call version,$(FOUND)),,$(error $(TOO_OLD)))
	rm -rf .venv
	$(FOUND) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.core: pyproject.toml constraints.txt $(if $(KEPT),,new-venv)
	$(BIN)/python -m pip --version >/dev/null || $(BIN)/python -m ensurepip
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/.extras: .venv/.core
	$(PIP) --editable ".[agent,m4a,onnx,word2vec,dev]"
	touch $@
