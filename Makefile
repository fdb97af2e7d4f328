PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test types suite manual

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

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/.extras: .venv/.core
	$(PIP) --editable ".[agent,m4a,onnx,pretrained,review,word2vec,dev]"
	touch $@
