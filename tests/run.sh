#!/usr/bin/env bash
# Installs what is missing, builds, and runs CTest. --quick picks the tests of the first two minutes;
# other arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ ${1:-} != --quick ]] || set -- --label-regex quick "${@:2}"
unset MLFLOW_TRACKING_URI # The tests' runs do not belong on your server.
modules/build.sh cpu
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)" "$@"
