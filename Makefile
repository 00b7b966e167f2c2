PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint bench docs proofs

demo: $(READY)
	$(BIN)/volta check examples/softmax/case.toml
	@echo
	$(BIN)/volta audit examples/reduce/racy.ptx --block 128; test $$? -eq 1

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.run $(CASES)

docs: $(READY)
	$(BIN)/python -m volta_py.isa > docs/instructions.md

proofs:
	proofs/check

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@
