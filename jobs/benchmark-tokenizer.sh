#!/usr/bin/env bash
# Installs what is missing, builds, and times tokenising beside Hugging Face tokenizers. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/build.sh cpu encode_text >&2
modules/python.sh >&2
exec .deps/python/bin/python jobs/benchmark/tokenizer.py "$@"
