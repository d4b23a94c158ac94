PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo quick test lint signatures wheel benchmark gpu

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

# A few tests of each file. tests/conftest.py chooses them.
quick: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --quick

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

# Runs the tests, and lists the kernel calls that they make for `glassboost compile`.
signatures: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --update-signatures

# A wheel for this platform, with the kernels of every CPU level. See docs/deploying.md.
wheel: $(VENV)/.wheel
	rm -rf build/machine_code
	$(BIN)/python -m glassboost compile --all-levels --out build/machine_code
	GLASSBOOST_MACHINE_CODE=build/machine_code $(BIN)/python -m build --wheel

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks

# With the packages that $(PYTHON) has, since a GPU machine brings its own. See docs/gpu.md.
gpu:
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

# .test, .lint, .wheel and .benchmark each install the extra of that name.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
