#!/usr/bin/env bash
# Usage: check-for.sh TARGET
# Type-checks the command and its crates for another system, without the GPU stack and llama.cpp.
set -euo pipefail
target=$1
# Two crates compile C, which a check does not need. Settings under their `links` names replace their build scripts.
ring=$(cargo pkgid ring | sed 's/.*@//; s/\./_/g')
exec cargo check --locked --target "$target" -p toolkit --no-default-features --features onnx \
  --config "target.$target.ring_core_${ring}_.rustc-link-lib=[]" --config "target.$target.zstd.rustc-link-lib=[]"
