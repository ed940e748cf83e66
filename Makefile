PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quickstart test lint

quickstart: $(VENV)/installed
	$(BIN)/loglin sweep --config=quickstart --grid=reg.l2=0.01,0.03,0.1,0.3,1,3,10 --workdir=runs/quickstart

test:
	$(MAKE) --jobs=2 lint $(VENV)/installed-peers
	$(BIN)/python -m compileall -q loglin_jax experiments configs
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-test: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@ $(VENV)/installed

# kenlm is compiled while the rest installs. If that fails, as it does on Python 3.13 or
# without a compiler, the tests that need it skip.
$(VENV)/installed-peers: | $(BIN)/pip
	-$(BIN)/pip install --quiet --no-deps kaldilm kenlm && touch $@
