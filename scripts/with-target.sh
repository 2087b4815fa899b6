#!/usr/bin/env bash
# Usage: with-target.sh TARGET COMMAND...
# Runs a command with a Rust that builds for TARGET: rustup's or, where it has none, conda-forge's.
set -euo pipefail
target=$1
shift
prefix=${BUILD:?}/rust-$target

has_target() { [ -d "$(rustc --print target-libdir --target "$target")" ]; }

if ! has_target; then
  if [ ! -d "$prefix/conda-meta" ] && ! rustup target add "$target" 2>/dev/null; then
    micromamba create -qy -p "$prefix" -c conda-forge rust "rust-std-$target"
  fi
  has_target || export PATH="$prefix/bin:$PATH" CARGO_TARGET_DIR="$prefix-target"
fi
exec "$@"
