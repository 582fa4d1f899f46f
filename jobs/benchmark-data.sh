#!/usr/bin/env bash
# Installs what is missing, builds, and measures how reading data scales. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu lockstep >&2
modules/debian.sh time >&2
modules/python.sh >&2
exec .deps/python/bin/python jobs/benchmark/data.py "$@"
