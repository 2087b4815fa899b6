#!/usr/bin/env bash
# Installs whichever build tools are missing: a C++ compiler, CMake and libclang for llama.cpp, pip to fetch
# ONNX Runtime, strace for the tests that kill commands on Linux, and Rust.
set -euo pipefail

has() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
    compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || compgen -G '/usr/lib*/libclang.so' >/dev/null
}

complete() {
  has c++ && has cmake && has_libclang && python3 -m pip --version >/dev/null 2>&1 && { has cargo || has curl; } &&
    { has strace || [ "$(uname)" != Linux ]; }
}

if ! complete; then
  echo "installing build tools" >&2
  if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      build-essential cmake libclang-dev python3-pip python3-venv curl ca-certificates strace
  elif has dnf; then
    as_root dnf install -y gcc-c++ cmake clang-devel python3-pip curl strace
  elif has brew; then
    brew install cmake python
  else
    echo "error: install a C++ compiler, cmake, libclang, pip and curl, then run this again" >&2
    exit 1
  fi
fi

if ! has cargo; then
  echo "installing Rust with rustup" >&2
  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y
fi
