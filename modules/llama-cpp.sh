#!/usr/bin/env bash
# Installs llama.cpp and its converter into .deps/llama-cpp, for the test that exports work there.
# Debian 12 has no such package, so this takes conda-forge's and needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/python.sh

# Several scripts may get here at once.
exec {lock}<modules/llama-cpp.sh
flock "$lock"

folder=$(realpath -m .deps/llama-cpp)
# Later packages lack convert_hf_to_gguf.py.
programs='llama.cpp=8646=cpu*'
# All that the converter needs beyond .deps/python.
libraries=('gguf==0.19.*')
wanted="$programs ${libraries[*]}"
[[ $(cat "$folder/wanted" 2>/dev/null) != "$wanted" ]] || exit 0

rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$programs"
.deps/python/bin/python -m pip install --quiet --root-user-action=ignore --no-deps \
  --target "$folder/site-packages" "${libraries[@]}"
echo "$wanted" >"$folder/wanted"
