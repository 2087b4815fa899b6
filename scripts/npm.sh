#!/usr/bin/env bash
# Builds, checks and packs the JavaScript package, in a copy outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
work=${BUILD:?}/npm
target=wasm32-unknown-unknown

version=$(sed -n 's/^wasm-bindgen = "=\(.*\)"/\1/p' Cargo.toml)
bindgen=$BUILD/wasm-bindgen-$version
[ -x "$bindgen/bin/wasm-bindgen" ] ||
  CARGO_TARGET_DIR=$bindgen/target CARGO_PROFILE_DEV_DEBUG=0 \
    cargo install --quiet --debug --root "$bindgen" --bin wasm-bindgen "wasm-bindgen-cli@$version"

CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS="-C target-feature=+simd128" \
  cargo build --release --locked -p toolkit-wasm --target $target

mkdir -p "$work" dist
rm -rf "${work:?}"/{js,lib,browser}
cp -R crates/wasm/{js,package.json,tsconfig.json,eslint.config.js} examples/browser LICENSE "$work"
"$bindgen/bin/wasm-bindgen" --target web --remove-name-section --out-dir "$work/js" \
  "${CARGO_TARGET_DIR:?}/$target/release/toolkit_wasm.wasm"

cd "$work"
npm install --silent --no-audit --no-fund
npx tsc
cp js/toolkit_wasm.{js,d.ts} js/toolkit_wasm_bg.wasm lib
npx tsc --noEmit --strict --allowJs --checkJs --target es2022 --module nodenext browser/page.js
npx eslint --max-warnings 0 .
npm pack --silent --pack-destination "$root/dist"
