#!/usr/bin/env bash
# Installs PyTorch, transformers, TensorBoard and the linters into .deps/python. They serve the live
# reference tests, the benchmark and the linters; Lockstep itself needs no Python.
set -euo pipefail
cd "$(dirname "$0")/.."

# Several scripts may get here at once.
exec {lock}<modules/python.sh
flock "$lock"

# Its scripts name their interpreter by its whole path, and .deps may be a link.
environment=$(realpath -m .deps/python)
torch=2.13
others=('transformers==5.17.*' 'h5py>=3' 'ruff==0.16.*' 'mypy==1.20.*' 'pytest>=8'
  'accelerate>=1' 'sentencepiece>=0.2' 'protobuf>=4' 'tiktoken>=0.7' 'rouge-score>=0.1')
# conda-forge's TensorBoard wants an older protobuf than PyTorch does, and its PEFT is too old for
# this transformers to load adapters with.
from_pypi=('tensorboard>=2.20' 'peft==0.22.*')
# Exports must also load in the last transformers 4, which a test puts first on its path.
older=('transformers==4.57.*' 'tokenizers==0.22.*' 'huggingface-hub==0.36.*' 'peft==0.18.*')
wanted="$torch ${others[*]} ${from_pypi[*]} ${older[*]}"
[[ $(cat "$environment/wanted" 2>/dev/null) != "$wanted" ]] || exit 0

# An environment that exists is brought up to date, which spares most of the download.
if command -v micromamba >/dev/null && [[ ! -f $environment/pyvenv.cfg ]]; then
  action=create
  [[ ! -d $environment/conda-meta ]] || action=install
  micromamba "$action" --quiet --yes --prefix "$environment" --channel conda-forge \
    python=3.12 pip "pytorch-cpu=$torch" "${others[@]//==/=}"
else
  # The PyPI build of PyTorch brings several gigabytes of CUDA libraries.
  modules/debian.sh python3-venv
  python3 -m venv "$environment"
  "$environment/bin/pip" install --quiet "torch==$torch.*" "${others[@]}"
fi
"$environment/bin/python" -m pip install --quiet --root-user-action=ignore "${from_pypi[@]}"
"$environment/bin/python" -m pip install --quiet --root-user-action=ignore --upgrade --no-deps \
  --target "$environment/transformers-4" "${older[@]}"
echo "$wanted" >"$environment/wanted"
