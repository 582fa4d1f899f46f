#!/usr/bin/env bash
# Installs TRL, the reference and the peer for post-training, into .deps/trl. It is kept apart from
# .deps/python since transformers imports datasets if it finds it, which other peers would pay for.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/python.sh

# Several scripts may get here at once.
exec {lock}<modules/trl.sh
flock "$lock"

# In a folder of another name, dill would try to pickle whole libraries when datasets hashes a table.
folder=.deps/trl/site-packages
# All that TRL needs beyond .deps/python.
wanted=('trl==1.21.*' 'datasets==5.2.*' 'dill==0.4.*' 'multiprocess==0.70.*' 'pandas==3.1.*'
  'pyarrow==27.*' python-dateutil tzdata xxhash)
[[ $(cat "$folder/wanted" 2>/dev/null) != "${wanted[*]}" ]] || exit 0

rm -rf "$folder"
.deps/python/bin/python -m pip install --quiet --root-user-action=ignore --no-deps \
  --target "$folder" "${wanted[@]}"
echo "${wanted[*]}" >"$folder/wanted"
