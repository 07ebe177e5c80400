PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= tf,heic,onnx,test,lint
PINS ?=
RUN = $(VENV)/bin/python -m

.PHONY: install demo test test-long test-peers test-stacks lint benchmark

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet --editable '.[$(EXTRAS)]' $(PINS)
	touch $@

demo: install
	$(RUN) fsljax.main --config=experiments/demo.py

test: install
	$(RUN) pytest --numprocesses=2 --dist=worksteal $(ARGS)

test-long: install
	$(RUN) pytest -m long $(ARGS)

lint: install
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy

# PyTorch lives in an environment of its own.
BENCH = VENV=.venv-bench EXTRAS=bench,onnx,test

test-peers:
	$(MAKE) test $(BENCH) ARGS='-m "peers or large"'

benchmark:
	$(MAKE) install $(BENCH)
	.venv-bench/bin/python tools/benchmark.py --json benchmark.json $(ARGS)

# Colab's stack, and the newest Python with the newest of everything. Neither has TensorFlow.
test-stacks:
	$(MAKE) test VENV=.venv-colab PYTHON=python3.12 EXTRAS=test PINS='jax==0.7.2 flax==0.11.2 orbax-checkpoint==0.12.4'
	$(MAKE) test VENV=.venv-newest PYTHON=python3.15
