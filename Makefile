PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-gpu test-benchmarks gpu-report lock lint

install: .venv/dev

run: .venv/base
	$(BIN)/python train.py experiment=digits_best

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-gpu: .venv/dev
	$(BIN)/pytest -m gpu

test-benchmarks: .venv/dev
	$(BIN)/python benchmarks/toy.py

gpu-report: .venv/dev
	$(BIN)/python benchmarks/gpu_report.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/base: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@

.venv/dev: requirements-dev.txt .venv/base
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
