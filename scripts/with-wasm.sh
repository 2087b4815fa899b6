#!/usr/bin/env bash
# Usage: with-wasm.sh COMMAND...
# Runs a command with a Rust that builds for wasm32-unknown-unknown: rustup's or, where it has none, conda-forge's.
set -euo pipefail
target=wasm32-unknown-unknown
prefix=${BUILD:?}/wasm-rust

has_target() { [ -d "$(rustc --print target-libdir --target $target)" ]; }

if ! has_target; then
  if [ ! -d "$prefix/conda-meta" ] && ! rustup target add $target 2>/dev/null; then
    micromamba create -qy -p "$prefix" -c conda-forge rust=1.96 rust-std-$target=1.96
  fi
  has_target || export PATH="$prefix/bin:$PATH" CARGO_TARGET_DIR="$prefix-target"
fi
exec "$@"
