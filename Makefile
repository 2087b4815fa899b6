# Builds and peer tools live outside the checkout, so that every clone shares them.
export BUILD ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/toolkit-build
export CARGO_TARGET_DIR ?= $(BUILD)/target
export PATH := $(PATH):$(HOME)/.cargo/bin
export TOOLKIT = $(CARGO_TARGET_DIR)/release/toolkit
CARGO = env cargo
PEERS = $(BUILD)/peers/bin
RELEASE = toolkit-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell uname -s)-$(shell uname -m)

# The GPU stack is over a third of a cold build, so it is left out where the machine has no GPU. GPU=1 and GPU=0 decide.
GPU ?= $(if $(wildcard /dev/nvidia0 /dev/dri/renderD* /dev/dxg)$(filter Darwin,$(shell uname -s)),1,0)
FEATURES = $(if $(filter 0,$(GPU)),--no-default-features --features toolkit/onnx --features toolkit/llama)
FLAGS = --release --locked $(FEATURES)
RUNTIME_ALONE = --locked -p toolkit-runtime --no-default-features
ARM = aarch64-unknown-linux-gnu
OTHER_SYSTEMS = aarch64-apple-darwin $(ARM) x86_64-pc-windows-gnu
PYTHON_SOURCES = bench crates/python/python

.PHONY: run test test-gpu test-slurm test-runtime test-systems test-bindings wheel npm bench-native build install lint interop peers quality bench bench-scaling \
	bench-sizes bench-records bench-pairs bench-real bench-few bench-gpu bench-card gpu-pack dist schemas setup

# These are for other machines too, or need a GPU.
test-gpu bench-gpu bench-card gpu-pack dist: GPU = 1

run: build
	"$(TOOLKIT)" phase all
	"$(TOOLKIT)" list

test: setup
	$(CARGO) test $(if $(CRATE),--release --locked -p toolkit-$(CRATE),$(FLAGS))

test-gpu: build
	scripts/with-vulkan.sh "$(TOOLKIT)" $(CARGO) test $(FLAGS) --test gpu --test cli -- --ignored gpu

test-slurm: setup
	scripts/with-slurm.sh $(CARGO) test $(FLAGS) --test cli -- --ignored slurm::

test-runtime: setup
	$(CARGO) clippy $(RUNTIME_ALONE) --all-targets -- -D warnings
	$(CARGO) test $(RUNTIME_ALONE)

test-systems: setup
	for target in $(OTHER_SYSTEMS); do scripts/with-target.sh $$target scripts/check-for.sh $$target || exit; done
	scripts/needs.sh aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	scripts/needs.sh qemu-aarch64 qemu-user
	scripts/with-target.sh $(ARM) $(CARGO) test $(RUNTIME_ALONE) --target $(ARM) --lib --test bundles --test families \
		--config 'target.$(ARM).linker="aarch64-linux-gnu-gcc"' \
		--config 'target.$(ARM).runner="qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu"'

test-bindings: build wheel npm
	scripts/needs.sh chromium chromium
	scripts/venv.sh "$(BUILD)/bindings" -r tests/bindings/requirements.txt
	"$(BUILD)/bindings/bin/pip" install --quiet --force-reinstall dist/*.whl
	"$(BUILD)/bindings/bin/python" -B -m pytest -p no:cacheprovider -q tests/bindings

wheel: setup
	scripts/venv.sh "$(BUILD)/maturin" 'maturin>=1.9,<2'
	"$(BUILD)/maturin/bin/maturin" build --release --locked --manifest-path crates/python/Cargo.toml --out dist

npm: setup
	scripts/needs.sh npm npm
	scripts/with-target.sh wasm32-unknown-unknown scripts/npm.sh

build: setup
	$(CARGO) build $(FLAGS)

install: setup
	$(CARGO) install --locked --path .

lint: setup
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(FLAGS) --all-targets -- -D warnings
	$(CARGO) clippy --locked -p toolkit-python -p toolkit-wasm -- -D warnings
	scripts/venv.sh "$(BUILD)/lint" ruff==0.17.8 mypy==2.5.0
	"$(BUILD)/lint/bin/ruff" check --no-cache $(PYTHON_SOURCES) tests
	"$(BUILD)/lint/bin/ruff" format --no-cache --check $(PYTHON_SOURCES) tests
	"$(BUILD)/lint/bin/mypy" --cache-dir=/dev/null --disallow-untyped-defs --ignore-missing-imports bench
	"$(BUILD)/lint/bin/mypy" --cache-dir=/dev/null --strict crates/python/python

peers: build
	scripts/venv.sh "$(BUILD)/peers" -r tests/interop/requirements.txt

interop: peers
	"$(PEERS)/python" -B -m pytest -p no:cacheprovider -rP tests/interop

quality: build
	"$(TOOLKIT)" phase all --recipe recipes/public.toml --artifacts "$(BUILD)/bench/artifacts" $(foreach set,banking clinc snips wnut,--only '$(set)-*')
	"$(TOOLKIT)" list --artifacts "$(BUILD)/bench/artifacts"

bench: bench-sizes
	"$(PEERS)/python" -B bench/run.py $(or $(ENCODER),banking-minilm) $(or $(HEADS),generate label)

bench-sizes: peers
	"$(PEERS)/python" -B bench/sizes.py $(PARTS)

bench-records: build
	python3 -B bench/records.py $(PARTS)

bench-pairs: peers
	"$(PEERS)/python" -B bench/pairs.py

bench-real: peers
	"$(PEERS)/python" -B bench/real.py $(PARTS)

bench-few: peers
	"$(PEERS)/python" -B bench/few_labels.py $(PARTS)

bench-native: peers wheel npm
	scripts/needs.sh chromium chromium
	"$(PEERS)/pip" install --quiet playwright
	"$(PEERS)/pip" install --quiet --force-reinstall dist/*.whl
	"$(PEERS)/python" -B bench/native.py $(PARTS)

bench-scaling: build
	python3 -B bench/growth.py
	python3 -B bench/scaling.py

bench-gpu: build
	scripts/with-vulkan.sh "$(TOOLKIT)" python3 -B bench/gpu_counts.py

bench-card: peers test-gpu bench-gpu
	$(if $(ROWS),scripts/with-vulkan.sh "$(TOOLKIT)") "$(PEERS)/python" -B bench/gpu_race.py $(if $(ROWS),--rows $(ROWS))

gpu-pack: build
	mkdir -p dist/gpu
	strip -o dist/gpu/toolkit "$(TOOLKIT)"
	cp bench/gpu.py dist/gpu
	tar -czf dist/gpu.tar.gz -C dist gpu

dist: build
	mkdir -p dist/$(RELEASE)/completions
	strip -o dist/$(RELEASE)/toolkit "$(TOOLKIT)"
	cp -R README.md LICENSE docs dist/$(RELEASE)
	"$(TOOLKIT)" man >dist/$(RELEASE)/toolkit.1
	for shell in bash zsh fish; do "$(TOOLKIT)" completions $$shell >dist/$(RELEASE)/completions/toolkit.$$shell; done
	tar -czf dist/$(RELEASE).tar.gz -C dist $(RELEASE)

schemas: build
	for name in recipe evidence; do "$(TOOLKIT)" schema $$name >docs/$$name.schema.json; done

setup:
	@scripts/setup.sh
