PYTHON ?= python3
# The torch that the tests run on. A .venv that has one already, such as a Jetson's, keeps it.
TORCH ?= torch==2.13.0
BACKBONE ?= minivla-nano
# Tuning uses seeds below 100.
SEEDS ?= 101 102
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet
ASSETS := .cache/libero-assets
GL_PACKAGES := libosmesa6 libegl1 libgl1 libgl1-mesa-dri libglib2.0-0
ARM_TREE ?= runs/arm
APART := alone or arm or board_fit or full_size or provisioning or real_weights or soak

.PHONY: install demo quick test lint schema libero libero-demo figures footprint experiments libero-figures libero-keeps libero-learning full-size provisioning so101 soak python-packages test-tools
.PHONY: arm board-fit gpu-check real-weights

install: .venv/installed

.venv/installed: pyproject.toml coordinator/requirements.txt edge_runtime/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip show --quiet torch 2>/dev/null || $(INSTALL) "$(TORCH)"
	$(INSTALL) --editable .
	touch $@

.venv/libero-installed: .venv/installed
	$(INSTALL) --editable ".[libero]"
	$(INSTALL) --no-deps hf-libero==0.1.4
	touch $@

# Built from source as root, jetson-stats would install a system service.
# tensorrt-stubs asks for all of TensorRT, which a type check does not need.
# openpi-client pins numpy<2, and its websocket client works with either.
.venv/dev-installed: .venv/installed
	$(INSTALL) --only-binary jetson-stats --editable ".[dev,jtop,lerobot,ray,setup]"
	$(INSTALL) --no-deps tensorrt-stubs==10.13.0.35.1 openpi-client==0.1.2
	touch $@

python-packages:
	$(PYTHON) -c "import ensurepip" 2>/dev/null || scripts/system-packages.sh python3-venv

demo: python-packages install
	$(BIN)/mute demo --preset timed $(ARGS)

libero: python-packages .venv/libero-installed
	scripts/system-packages.sh $(GL_PACKAGES)

libero-demo: libero
	$(BIN)/mute demo --preset libero --dir runs/libero-demo $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	# import-linter needs Python 3.11.
	$(BIN)/python -c "import sys; sys.exit(sys.version_info >= (3, 11))" || $(BIN)/lint-imports

schema: install
	$(BIN)/python -c "import json, pathlib; from coordinator.receipts.model import json_schema; \
		pathlib.Path('docs/receipt.schema.json').write_text(json.dumps(json_schema(), indent=2) + '\n')"

quick: lint
	$(BIN)/pytest --quiet --numprocesses 2 -m "not ($(APART) or slow or system or libero)"

.venv/lerobot-installed: .venv/dev-installed scripts/lerobot-environment.sh
	scripts/lerobot-environment.sh $(BIN)/python .venv/lerobot
	touch $@

test-tools: libero .venv/dev-installed .venv/lerobot-installed
	scripts/system-packages.sh iproute2 mosquitto mount openssh-client openssl systemd util-linux
	scripts/libero-assets.sh $(BIN)/python $(ASSETS)

# Most of what is installed is never imported. The rest is, by hundreds of processes.
test: INSTALL += --no-compile
quick test soak: export PYTHONDONTWRITEBYTECODE =

test: test-tools lint
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not ($(APART))"
	$(BIN)/pytest -m alone

figures: install
	$(BIN)/python scripts/demo-figures.py runs/figures $(BACKBONE)

footprint: .venv/dev-installed
	$(BIN)/python scripts/footprint.py

experiments: install
	$(BIN)/python scripts/experiments.py runs/experiments $(PARTS)

libero-figures: libero
	$(BIN)/python scripts/libero-figures.py runs/libero-figures $(SEEDS)

libero-keeps: libero
	$(BIN)/python scripts/libero-keeps.py runs/libero-keeps $(SEEDS)

libero-learning: libero
	$(BIN)/python scripts/libero-learning.py runs/libero-learning

# After a failure or Ctrl-C, it goes on from that schedule.
soak: test-tools
	$(BIN)/pytest tests/faults -m "soak or not soak" --stepwise --durations 5
	$(BIN)/pytest --ignore tests/faults -m soak

# The SO-101's tests again, with everything that LeRobot pins: about 7 GB.
so101: test-tools
	scripts/system-packages.sh build-essential python3-dev
	scripts/lerobot-environment.sh $(BIN)/python runs/lerobot whole
	MUTE_LEROBOT_PYTHON=$(CURDIR)/runs/lerobot/bin/python $(BIN)/pytest tests/so101

# As root: it boots three Debian machines, which take about 8 GB.
provisioning: .venv/dev-installed
	scripts/system-packages.sh debian-archive-keyring debootstrap openssh-client systemd-container
	mkdir -p runs
	$(BIN)/pytest -m provisioning --verbose --exitfirst --basetemp runs/provisioning

# This downloads 2 GB of pretrained models.
real-weights: test-tools
	$(BIN)/pytest tests/models/test_real_weights.py -m "real_weights or not real_weights" --capture=no

# This installs nothing. PYTHON needs torch, transformers and peft.
gpu-check:
	$(PYTHON) -m calibration.gpu_check $(ARGS)

# The tree is kept in ARM_TREE, and only our wheel is installed anew.
arm: .venv/dev-installed
	scripts/system-packages.sh debian-archive-keyring mmdebstrap mount util-linux
	scripts/arm-tree.sh $(BIN)/python $(ARM_TREE)
	MUTE_ARM_TREE=$(ARM_TREE) $(BIN)/pytest tests/end_to_end/test_aarch64.py -m arm --exitfirst --capture=no

# Not in /tmp: this writes about 40 GB.
full-size: libero .venv/dev-installed
	mkdir -p runs
	$(BIN)/pytest -m full_size --verbose --capture=no --basetemp runs/full-size

# The exports, about 17 GB, stay for the next run. Remove them after a change to the graphs.
board-fit: .venv/dev-installed
	mkdir -p runs
	MUTE_FULL_SIZE_EXPORTS=runs/board-fit-exports $(BIN)/pytest -m board_fit --verbose --capture=no --basetemp runs/board-fit
