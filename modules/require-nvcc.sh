#!/usr/bin/env bash
# Fails, and says why, unless the nvcc on PATH compiles for a GPU. Usage: require-nvcc.sh KOKKOS_ARCH
set -euo pipefail
architecture=${1:?usage: require-nvcc.sh KOKKOS_ARCH}

die() { echo "$*" >&2 && exit 1; }

[[ $architecture =~ ^(VOLTA|TURING|AMPERE|ADA|HOPPER|BLACKWELL)([0-9]+)$ ]] ||
  die "KOKKOS_ARCH: expected a GPU such as AMPERE80 or HOPPER90 (see docs/gpu.md), found '$architecture'"
number=${BASH_REMATCH[2]}
command -v nvcc >/dev/null ||
  die "Found no nvcc; load or install the CUDA toolkit, cuDNN and NCCL (see docs/gpu.md)"

[[ $(nvcc --list-gpu-code) =~ sm_$number($|[^0-9]) ]] && exit 0
case $architecture in
  VOLTA*) advice="; load CUDA 12" ;;
  BLACKWELL100 | BLACKWELL120) advice="; load CUDA 12.8 or later" ;;
esac
die "The nvcc on PATH ($(nvcc --version | grep -o 'release [0-9.]*')) cannot compile for" \
  "$architecture${advice:-}"
