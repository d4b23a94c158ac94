PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# uv looks for it on the PATH, and else downloads it.
NEWEST_PYTHON ?= 3.14
export UV_COMPILE_BYTECODE ?= 1

.PHONY: demo quick test floors newest environments kernels lint signatures wheel benchmark gpu

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

# A few tests of each file. tests/conftest.py chooses them.
quick: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --quick

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

# Every kernel must compile, and the tests marked `versions` must pass, at the floors of
# pyproject.toml and on the newest Python. See docs/deploying.md.
floors: .venv-floors/.installed
	.venv-floors/bin/python -m glassboost compile
	.venv-floors/bin/python -m pytest -m versions

newest: .venv-newest/.installed
	.venv-newest/bin/python -m glassboost compile
	.venv-newest/bin/python -m pytest -m versions --ignore-glob '*spark*' --ignore-glob '*cuda*'

environments: $(VENV)/.lint $(VENV)/.test .venv-floors/.installed .venv-newest/.installed

kernels: $(VENV)/.test
	$(BIN)/python -m glassboost compile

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

# pip takes minutes longer to install what the tests need.
$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt uv

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

# .test, .lint, .wheel and .benchmark each install the extra of that name.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) -c constraints.txt -e '.[$*]'
	touch $@

.venv-floors/.installed: INTERPRETER := 3.11
.venv-floors/.installed: EXTRAS := versions,spark,cuda12
.venv-newest/.installed: INTERPRETER := $(NEWEST_PYTHON)
.venv-newest/.installed: EXTRAS := versions
.venv-%/.installed: pyproject.toml constraints-%.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(INTERPRETER) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) -c constraints-$*.txt -e '.[$(EXTRAS)]'
	touch $@
