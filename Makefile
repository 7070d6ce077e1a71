# The Python of .python-version if it is installed. On 3.15 everything works but ONNX export, whose tests are skipped.
PINNED := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED) -c "" 2>/dev/null && echo $(PINNED) || echo python3)
BIN := .venv/bin

.PHONY: demo test test-slow lint leaderboard

demo: .venv/.installed
	$(BIN)/bp-zoo compare digits --out runs/demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: .venv/.dev
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

leaderboard: .venv/.installed
	$(BIN)/bp-zoo leaderboard

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch .venv/.installed $@
