# PHOTOS holds the real images that docs/development.md lists.
VENV ?= .venv
BOARD_VENV ?= .venv-board
PHOTOS ?= ../shared/data
BIN := $(VENV)/bin
UV := build/uv/bin/uv
PIP := $(UV) pip install -q --python $(VENV) -c constraints.txt

.PHONY: setup demo test lint bench leaf-weights models

setup: $(VENV)/ready

$(UV):
	python3 -m venv build/uv
	build/uv/bin/pip install -q -c constraints.txt uv

# uv finds the Python that .python-version names, or downloads it.
$(VENV)/ready: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv -q --clear --seed $(VENV)
	$(PIP) -e ".[dev]"
	@# Without its dependencies, which include a second OpenCV that would overwrite ours.
	$(PIP) --no-deps mediapipe
	touch $@

demo: setup
	$(BIN)/soyedge demo

test: setup
	$(BIN)/pytest -n 2 --dist loadfile --benchmark-disable

node_modules: package.json
	npm install --engine-strict --no-package-lock --no-audit --no-fund --silent
	touch $@

lint: setup node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

build/peers/hcmcnet-paper.tflite: benchmarks/peers.py benchmarks/yolo.py | setup
	$(BIN)/python benchmarks/peers.py build/peers

# The second line times tflite-runtime 2.13, where .ci/board has installed it.
bench: build/peers/hcmcnet-paper.tflite
	SOYEDGE_PHOTOS=$(abspath $(PHOTOS)) $(BIN)/pytest benchmarks -q --benchmark-quiet
	[ ! -d $(BOARD_VENV) ] || $(BOARD_VENV)/bin/pytest benchmarks/test_invoke.py -q --benchmark-quiet

leaf-weights: setup
	$(PIP) -e ".[teacher]"
	$(BIN)/soyedge pretrain $(addprefix $(PHOTOS)/,ibean field-beans/boxes field-beans/plants) \
	  $(addprefix $(PHOTOS)/,soy-two-diseases other-crops) \
	  $(addprefix $(PHOTOS)/pretraining/,blackgram citrus deepweeds everyday flowers plantvillage) \
	  --keypoints $(PHOTOS)/ibean --keypoints $(PHOTOS)/soy-two-diseases \
	  --arch ddcp --epochs 334 --arch hcmcnet --epochs 15 \
	  --leave-out grape --leave-out potato --leave-out raspberry \
	  --credit "$$(cat recipes/leaf-weights-credit.txt)" \
	  --out trainer/soyedge_trainer/pretrained/leaf_weights --force

OUTLIERS := other-crops/apple other-crops/corn other-crops/squash \
  $(addprefix pretraining/,blackgram citrus deepweeds everyday flowers) soy-two-diseases
TRAINING := $(addprefix $(PHOTOS)/,ibean field-beans/plants field-beans/boxes) \
  $(addprefix --outliers $(PHOTOS)/,$(OUTLIERS)) --teacher --epochs 12

models: model-ddcp model-hcmcnet

model-%: setup
	$(BIN)/soyedge train $(TRAINING) --arch $* --out build/bean-$*
	$(BIN)/soyedge convert build/bean-$* --about recipes/bean-$*.json \
	  --out sdk/soyedge/model/bundled/bean-$*.tflite --force
