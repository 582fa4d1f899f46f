#!/usr/bin/env bash
# Installs what is missing, builds, and measures checkpoints beside the disk and PyTorch. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu lockstep >&2
modules/python.sh >&2
exec .deps/python/bin/python jobs/benchmark/checkpoint.py "$@"
