#!/usr/bin/env bash
# Installs what is missing, builds, and measures growth and the plan's predictions. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu lockstep >&2
modules/python.sh >&2
# shellcheck source=modules/local-mpi.sh
source modules/local-mpi.sh
exec .deps/python/bin/python jobs/benchmark/scale.py "$@"
