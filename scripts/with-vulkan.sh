#!/usr/bin/env bash
# Usage: with-vulkan.sh TOOLKIT COMMAND...
# Runs a command on the machine's GPU or, where `toolkit doctor` finds none, on conda-forge's lavapipe.
set -euo pipefail
toolkit=$1
shift
if "$toolkit" doctor 2>/dev/null | grep -q '^gpu  *missing'; then
  prefix=${BUILD:?}/lavapipe
  # Debian 12's lavapipe is too old for these kernels.
  [ -d "$prefix/conda-meta" ] || micromamba create -qy -p "$prefix" -c conda-forge mesa-lavapipe libvulkan-loader
  mkdir -p "$prefix/loader"
  ln -sf ../lib/libvulkan.so.1 "$prefix/loader/"
  VK_ICD_FILENAMES=$(echo "$prefix"/share/vulkan/icd.d/lvp*.json)
  export VK_ICD_FILENAMES LD_LIBRARY_PATH="$prefix/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
exec "$@"
