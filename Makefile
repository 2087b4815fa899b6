# Builds and peer tools live outside the checkout, so that every clone shares them.
BUILD ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/toolkit-build
export CARGO_TARGET_DIR ?= $(BUILD)/target
export PATH := $(PATH):$(HOME)/.cargo/bin
TOOLKIT = $(CARGO_TARGET_DIR)/release/toolkit
CARGO = env cargo

.PHONY: run test build install lint interop setup

run: build
	"$(TOOLKIT)" phase all
	"$(TOOLKIT)" list

test: setup
	$(CARGO) test --release --locked

build: setup
	$(CARGO) build --release --locked

install: setup
	$(CARGO) install --locked --path .

lint: setup
	$(CARGO) fmt --check
	$(CARGO) clippy --release --locked --all-targets -- -D warnings
	scripts/venv.sh "$(BUILD)/lint" ruff==0.17.8
	"$(BUILD)/lint/bin/ruff" check --no-cache tests
	"$(BUILD)/lint/bin/ruff" format --no-cache --check tests

interop: build
	scripts/venv.sh "$(BUILD)/peers" -r tests/interop/requirements.txt
	TOOLKIT="$(TOOLKIT)" BUILD="$(BUILD)" "$(BUILD)/peers/bin/python" -m pytest -p no:cacheprovider -rP tests/interop

setup:
	@scripts/setup.sh
