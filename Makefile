PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
# The tests start hundreds of processes, and each would compile Kraal anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-slow test-all lint docs bench check-wheel check-windows check-lowest install

# Flags go in ARGS: make train ARGS="--env_name CartPole-v1"
train: .venv/.runtime
	$(BIN)/python train.py $(ARGS)

# The quick tier, which includes the main job. A part of it: make test ARGS=tests/api
test: install
	$(PYTEST) -m "not slow" $(ARGS)

# The rest: clusters, the browser, long learning and the manual's examples.
test-slow: install
	$(PYTEST) -m slow $(ARGS)

test-all: install
	$(PYTEST) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

# The manual, with the reference that is generated from the code. A warning is an error.
docs: install
	$(BIN)/python -m sphinx --fresh-env --fail-on-warning --quiet --conf-dir docs/_sphinx . build/docs
	@echo "The manual is at build/docs/index.html"

# Builds the wheel, and trains with it in a new environment away from this folder.
check-wheel: install
	$(BIN)/python .ci/check_wheel.py

# Installs the wheel into a Windows Python under Wine, and runs tests/systems there.
check-windows: install
	$(BIN)/python .ci/check_windows.py $(ARGS)

# Installs the lowest versions that pyproject.toml allows, then trains, evaluates and exports.
check-lowest: install
	$(BIN)/python .ci/check_lowest.py $(ARGS)

# Against the peers, each in an environment of its own. Options: make bench ARGS=--help
bench: .venv/.runtime
	$(BIN)/python benchmarks/compare.py $(ARGS)

# The tests and benchmarks that need a GPU. Without one, they say so and are skipped.
.PHONY: gpu
gpu: install
	$(BIN)/python -m pytest tests/test_cuda.py
	$(BIN)/python benchmarks/gpu.py $(ARGS)

install: .venv/.development

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Kraal needs Python 3.11 or later. Name one, as in: make train PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Kraal into .venv. This takes a few minutes, once."
	$(PIP) --editable .
	@touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Kraal and its test tools into .venv. This takes a few minutes, once."
	$(PIP) --editable ".[dev]"
	@touch $@ .venv/.runtime
