#!/usr/bin/env bash
# The second tier: the built program against live transformers, with a real model that it downloads.
# Set GSM8K to a folder with GSM8K's train and test files (*train.jsonl, *test.jsonl) to include the
# README's fine-tuning run; docs/testing.md lists the other such variables. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

modules/build.sh cpu lockstep encode_text
modules/debian.sh chromium fonts-liberation
modules/python.sh
modules/bitsandbytes.sh
modules/trl.sh
modules/trackers.sh
if command -v micromamba >/dev/null; then
  modules/llama-cpp.sh
else
  echo "There is no micromamba to install llama.cpp with, so its tests are left out" >&2
  set -- --ignore tests/reference/test_llama_cpp.py "$@"
fi
unset MLFLOW_TRACKING_URI # The tests' runs do not belong on your server.
# shellcheck source=modules/local-mpi.sh
source modules/local-mpi.sh
exec .deps/python/bin/python -m pytest -p no:cacheprovider -ra tests/reference "$@"
