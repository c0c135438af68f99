PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test bench gpu-check install

train: .venv/.installed
	$(BIN)/python train.py $(ARGS)

# There are more workers than a small machine has cores, since many tests wait for a process.
test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 3 -m "not slow" $(ARGS)

bench: .venv/.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

# It installs nothing, so that it needs no network. `make gpu-check device=cpu` is a rehearsal.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(if $(device),device=$(device)) $(ARGS)

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/.installed
