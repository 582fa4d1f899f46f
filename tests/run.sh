#!/usr/bin/env bash
# Installs what is missing, builds, and runs CTest. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)" "$@"
