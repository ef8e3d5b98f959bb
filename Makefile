PYTHON ?= python3
# The torch that the tests run on. A .venv that has one already, such as a Jetson's, keeps it.
TORCH ?= torch==2.13.0
BIN := .venv/bin
ASSETS := .cache/libero-assets
GL_PACKAGES := libosmesa6 libegl1 libgl1 libgl1-mesa-dri libglib2.0-0

.PHONY: install demo test lint libero libero-demo figures python-packages

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip show --quiet torch 2>/dev/null || $(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/libero-installed: .venv/installed
	$(BIN)/pip install --quiet --editable ".[libero]"
	$(BIN)/pip install --quiet --no-deps hf-libero==0.1.4
	touch $@

python-packages:
	$(PYTHON) -c "import ensurepip" 2>/dev/null || scripts/system-packages.sh python3-venv

demo: python-packages install
	$(BIN)/mute demo $(ARGS)

libero: python-packages .venv/libero-installed
	scripts/system-packages.sh $(GL_PACKAGES)

libero-demo: libero
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/libero-demo.sh runs/libero

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Built from source as root, jetson-stats would install a system service.
.venv/jtop-installed: .venv/installed
	$(BIN)/pip install --quiet --only-binary jetson-stats --editable ".[jtop]"
	touch $@

test: libero .venv/jtop-installed lint
	scripts/system-packages.sh mosquitto mount util-linux
	scripts/libero-assets.sh $(BIN)/python $(ASSETS)
	$(BIN)/pytest --numprocesses 2 -m "not processes"
	$(BIN)/pytest -m processes

figures: install
	$(BIN)/python scripts/demo-figures.py runs/figures
