# ONNX Runtime and regmmd, which the tests use, have no build for Python 3.15.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: install run test test-slow test-gpu test-benchmarks gpu-report lock lint

install: .venv/dev

run: .venv/base
	$(BIN)/python train.py experiment=digits_best

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2
test: .venv/dev
	$(PYTEST) --dist loadfile -m 'not slow'

test-slow: .venv/dev
	$(PYTEST) --dist worksteal -m slow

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

# torch pins its own CUDA libraries, and its builds for a CPU or another CUDA need none or others.
LOCK := $(BIN)/uv pip compile --quiet --universal --upgrade --python-version 3.14 --no-annotate --custom-compile-command 'make lock'
lock: .venv/dev
	$(LOCK) pyproject.toml --output-file requirements.txt
	$(LOCK) pyproject.toml --extra sweeps --extra tensorboard --group dev \
		--constraint requirements.txt --output-file requirements-dev.txt
	sed -E -i.bak '/^(nvidia-|cuda-|triton=)/d' requirements.txt requirements-dev.txt && rm requirements*.bak
	echo '-e .' >> requirements.txt

.venv/base: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@

.venv/dev: requirements-dev.txt .venv/base
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
