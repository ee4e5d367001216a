PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin

# The tests start hundreds of Python processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint example

demo: .venv/server.installed
	$(BIN)/privsurv-server demo

test: .venv/dev.installed
	$(BIN)/pytest -n 3 --dist worksteal $(PYTEST_ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

example: .venv/dev.installed
	$(BIN)/python examples/flchain.py

# Without that interpreter on PATH, uv finds or downloads one.
$(BIN)/python:
	python$(PYTHON_VERSION) -m venv .venv 2>/dev/null || { \
	    python3 -m venv .venv-uv && \
	    .venv-uv/bin/pip install --quiet --constraint constraints.txt uv && \
	    .venv-uv/bin/uv venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv && \
	    rm -r .venv-uv; }

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
