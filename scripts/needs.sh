#!/usr/bin/env bash
# Usage: needs.sh COMMAND DEBIAN-PACKAGE...
# Installs the packages, unless the command is there.
set -euo pipefail
command -v "$1" >/dev/null && exit
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
command -v apt-get >/dev/null || { echo "error: install $1, then run this again" >&2; exit 1; }
shift
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
