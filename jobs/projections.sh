#!/usr/bin/env bash
# Installs what is missing, builds, and prints what plan projects for many GPUs. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu lockstep >&2
modules/python.sh >&2
exec .deps/python/bin/python jobs/benchmark/projections.py "$@"
