#!/usr/bin/env bash
# Unpacks the headers of cuDNN's front end, which NVIDIA publishes inside a Python package.
# Usage: cudnn-frontend.sh PREFIX
set -euo pipefail

prefix=${1:?usage: cudnn-frontend.sh PREFIX}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m pip --version >/dev/null 2>&1 || "$(dirname "$0")/debian.sh" python3-pip
python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: \
  --python-version 3.11 --dest "$work" nvidia-cudnn-frontend==1.23.0
python3 -m zipfile --extract "$work"/*.whl "$work/package"
mkdir -p "$prefix"
mv "$work/package/include" "$prefix/"
