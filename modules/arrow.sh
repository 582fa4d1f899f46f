#!/usr/bin/env bash
# Installs conda-forge's Apache Arrow, which reads Parquet files; Debian has none. Needs no root.
# Usage: arrow.sh PREFIX
set -euo pipefail

prefix=$(realpath -m "${1:?usage: arrow.sh PREFIX}")
if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "Found no micromamba, mamba or conda to install Apache Arrow with" >&2
  exit 1
fi
"$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
  'libparquet >=21 *cpu' >&2
