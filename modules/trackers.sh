#!/usr/bin/env bash
# Installs an MLflow server and the client of Weights & Biases, for the tests, into .deps/trackers.
set -euo pipefail
cd "$(dirname "$0")/.."

modules/python.sh

# Several scripts may get here at once.
exec {lock}<modules/trackers.sh
flock "$lock"

folder=.deps/trackers/site-packages
# The skinny MLflow and these five make a server without its pages, and without SciPy or Arrow.
# Later releases of wandb no longer import TensorBoard's files.
wanted=('mlflow-skinny==3.19.*' aiohttp alembic cryptography flask flask-cors 'wandb==0.29.*')
[[ $(cat "$folder/wanted" 2>/dev/null) != "${wanted[*]}" ]] || exit 0

rm -rf "$folder"
.deps/python/bin/python -m pip install --quiet --root-user-action=ignore --no-warn-conflicts --no-compile \
  --target "$folder" "${wanted[@]}"
echo "${wanted[*]}" >"$folder/wanted"
