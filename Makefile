# The version in .python-version if it is installed, and otherwise the default interpreter.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench compare trials

demo: $(VENV)/.geoload
	$(BIN)/python -m examples.demo $(if $(SOURCE),"$$SOURCE")

test: $(VENV)/.dev
	$(BIN)/python -m compileall -q geoload service
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The full benchmark, which compares geoload with other loaders.
bench: $(VENV)/.bench
	$(BIN)/python -m compileall -q geoload service
	$(BIN)/python -m benchmarks.run $(if $(SOURCE),"$$SOURCE") $(ARGS)

# The quick benchmark. It compares the working tree with the commit BASE, or measures it alone if BASE is not set.
compare: $(VENV)/.geoload
	$(BIN)/python -m benchmarks.compare $(if $(BASE),"$$BASE") $(ARGS)

trials: $(VENV)/.dev
	for trial in faults soak spec refusals; do $(BIN)/python -m benchmarks.trials.$$trial $(if $(SOURCE),"$$SOURCE") || exit; done

$(VENV)/.geoload: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[all]"
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.geoload
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
