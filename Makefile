PYTHON ?= python3
VENV ?= .venv
# cuda where there is an NVIDIA driver, otherwise cpu.
STACK ?= $(if $(shell command -v nvidia-smi),cuda,cpu)

BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
INSTALLED := $(VENV)/installed-$(STACK)

.PHONY: install demo test lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ctrdist needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(if $(filter-out $@,$(wildcard $(VENV)/installed-*)),--clear) $(VENV)
	$(PIP_INSTALL) --editable '.[$(STACK),onnx,dev]'
ifeq ($(STACK),cpu)
	$(PIP_INSTALL) --no-deps torchrec
endif
	touch $@

demo: install
	$(BIN)/ctrdist demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: install
	$(BIN)/python tools/benchmark/reference.py
	$(BIN)/python tools/benchmark/models.py
	$(BIN)/python tools/benchmark/papers.py
	$(BIN)/python tools/benchmark/commands.py
	$(BIN)/python tools/benchmark/preparation.py
	$(BIN)/python tools/benchmark/scoring.py
