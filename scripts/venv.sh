#!/usr/bin/env bash
# venv.sh FOLDER PIP-ARGUMENTS...: a Python environment with these packages, made on first use.
set -euo pipefail

folder=$1
shift
[ -x "$folder/bin/pip" ] || python3 -m venv "$folder"
"$folder/bin/pip" install --quiet "$@"
