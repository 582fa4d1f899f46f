#!/usr/bin/env bash
# Installs what is missing, builds, and measures Lockstep beside its peers. See --help.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")

device=cpu
[[ " $* " != *" --device"[\ =]"cuda "* ]] || device=cuda
if [[ " $* " != *" --program"[\ =]* ]]; then
  targets=(lockstep)
  [[ $device == cuda ]] || targets+=(kernel_rates)
  "$checkout/modules/build.sh" "$device" "${targets[@]}" >&2
fi
"$checkout/modules/peers.sh" "$device" >&2
# shellcheck source=modules/local-mpi.sh
source "$checkout/modules/local-mpi.sh"
# DeepSpeed looks for ninja there.
export PATH=$checkout/.deps/peers-$device/bin:$PATH
exec python "$checkout/jobs/benchmark/compare.py" "$@"
