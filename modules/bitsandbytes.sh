#!/usr/bin/env bash
# Installs bitsandbytes, the reference for NF4 and 8-bit moments, into .deps/bitsandbytes. It is kept
# apart from .deps/python since transformers and PEFT import it whenever they find it.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/python.sh

# Several scripts may get here at once.
exec {lock}<modules/bitsandbytes.sh
flock "$lock"

folder=.deps/bitsandbytes
wanted='bitsandbytes==0.50.*'
[[ $(cat "$folder/wanted" 2>/dev/null) != "$wanted" ]] || exit 0

rm -rf "$folder"
.deps/python/bin/python -m pip install --quiet --root-user-action=ignore --no-deps \
  --target "$folder" "$wanted"
echo "$wanted" >"$folder/wanted"
