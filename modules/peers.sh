#!/usr/bin/env bash
# Installs what only jobs/benchmark.sh needs into .deps/peers-DEVICE, which also sees the packages of
# .deps/python. They are kept apart since transformers and accelerate import DeepSpeed if they find it.
# Usage: peers.sh cpu|cuda
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1:-} != @(cpu|cuda) ]]; then
  echo "Usage: $0 cpu|cuda" >&2
  exit 2
fi
modules/debian.sh libtcmalloc-minimal4 libjemalloc2
modules/python.sh

base=.deps/python/bin/python
environment=.deps/peers-$1
packages=('deepspeed==0.20.*' 'matplotlib>=3.9')
wanted="$(cat .deps/python/wanted) ${packages[*]}"
[[ $(cat "$environment/wanted" 2>/dev/null) != "$wanted" ]] || exit 0

site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

"$base" -m venv --clear "$environment"
# Before the packages of .deps/python are in sight: its PyTorch may be one for CPUs only.
if [[ $1 == cuda ]]; then
  torch=$("$base" -c 'from importlib.metadata import version; print(version("torch"))')
  "$environment/bin/pip" install --quiet "torch==${torch%+*}"
fi
site_packages "$base" >"$(site_packages "$environment/bin/python")/base.pth"
"$environment/bin/pip" install --quiet "${packages[@]}"
echo "$wanted" >"$environment/wanted"
