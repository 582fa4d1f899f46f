#!/usr/bin/env bash
# Installs what is missing, builds, and measures offload beside resident training. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu lockstep host_adamw >&2
modules/python.sh >&2
exec .deps/python/bin/python jobs/benchmark/offload.py "$@"
