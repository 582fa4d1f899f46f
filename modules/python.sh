#!/usr/bin/env bash
# Installs PyTorch, transformers and the Python linters into .deps/python. They serve the live
# reference tests, the benchmark and the linters; Lockstep itself needs no Python.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=$PWD/.deps/python
torch=2.13
others=('transformers==5.17.*' 'ruff==0.16.*' 'mypy==1.20.*' 'pytest>=8')
wanted="$torch ${others[*]}"
[[ $(cat "$environment/installed" 2>/dev/null) != "$wanted" ]] || exit 0

rm -rf "$environment"
if command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$environment" --channel conda-forge \
    python=3.12 "pytorch-cpu=$torch" "${others[@]//==/=}"
else
  # The PyPI build of PyTorch brings several gigabytes of CUDA libraries.
  modules/debian.sh python3-venv
  python3 -m venv "$environment"
  "$environment/bin/pip" install --quiet "torch==$torch.*" "${others[@]}"
fi
echo "$wanted" >"$environment/installed"
