#!/usr/bin/env bash
# Installs what is missing, builds, and runs a benchmark: jobs/benchmark/NAME.py.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")

usage() {
  cat <<END
Usage: $0 [NAME] [OPTION...]

  compare       Lockstep beside PyTorch, TRL, FSDP2 and DeepSpeed (the default)
  checkpoint    Saves and resumes, beside the disk and PyTorch
  checks        What digests, logs and default checks cost
  data          How reading data scales
  long-rows     One row in chunks, on two ranks, and at 131,072 tokens
  memory        Bytes a parameter, activations, and large models in little memory
  offload       Offload beside resident training
  projections   What plan projects for many GPUs
  report        The report of a long run
  routing       How far the routes of a mixture drift with the ranks, beside FSDP2
  scale         Growth with ranks and model size, and the plan's predictions
  threads       Two threads beside one, on a busy machine
  tokenizer     Tokenising beside Hugging Face tokenizers

NAME --help lists a benchmark's options.
END
}

name=compare
if [[ ${1:--} != -* ]]; then
  name=$1
  shift
elif [[ ${1:-} == @(-h|--help) ]]; then
  usage
  exit
fi

unset MLFLOW_TRACKING_URI # These runs do not belong on your server.
device=cpu targets=(lockstep) environment=$checkout/.deps/python
case $name in
  compare)
    [[ " $* " != *" --device"[\ =]"cuda "* ]] || device=cuda
    [[ $device == cuda ]] || targets+=(kernel_rates)
    ;;
  data) "$checkout/modules/debian.sh" time >&2 ;;
  offload) targets+=(host_adamw) ;;
  tokenizer) targets=(encode_text) ;;
  checkpoint | checks | long-rows | memory | projections | report | routing | scale | threads) ;;
  *)
    echo "There is no benchmark '$name'." >&2
    usage >&2
    exit 2
    ;;
esac

[[ " $* " != *" --program"[\ =]* ]] || targets=()
((${#targets[@]} == 0)) || "$checkout/modules/build.sh" "$device" "${targets[@]}" >&2
if [[ $name == @(compare|routing) ]]; then
  "$checkout/modules/peers.sh" "$device" >&2
  [[ $name != compare ]] || "$checkout/modules/trl.sh" >&2
  environment=$checkout/.deps/peers-$device
  # DeepSpeed looks for ninja there.
  export PATH=$environment/bin:$PATH
else
  "$checkout/modules/python.sh" >&2
fi
# shellcheck source=modules/local-mpi.sh
[[ $name != @(compare|checks|data|long-rows|routing|scale) ]] || source "$checkout/modules/local-mpi.sh"
exec "$environment/bin/python" "$checkout/jobs/benchmark/${name//-/_}.py" "$@"
