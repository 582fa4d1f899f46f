#!/usr/bin/env bash
# The build's report on a sound kernel, and on one with a planted spill.
# Usage: kernel-report.sh FOLDER_OF_NVCC
set -euxo pipefail
tools=$1 root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cat >kernel.cu <<'END'
#include "model/kernels/gpu/shared_bytes.hpp"
namespace lockstep::gpu {
template <int held>
__global__ __launch_bounds__(512, 4) void reverse(volatile float* values) {
  note_shared_bytes<100 * 1024>();
  float kept[held];
#pragma unroll
  for (int i = 0; i < held; ++i) kept[i] = values[i];
#pragma unroll
  for (int i = 0; i < held; ++i) values[i] = kept[held - 1 - i];
}
template __global__ void reverse<4>(volatile float*);
template __global__ void reverse<48>(volatile float*);
}
END
"$tools/nvcc" -std=c++17 -arch=sm_90 -I"$root" --ptx kernel.cu -o planted.ptx
awk '/\.entry / { is_left_out = /Li48E/ } !is_left_out' planted.ptx >sound.ptx
report() { "$root/modules/kernel-report/report.sh" table "$1" "$tools/ptxas" "${@:2}" 2>said; }

# Shared memory leaves room for two blocks, which have 32 of an H100's 64 warps.
report 0 sound.ptx
grep -E '^sound +90 +[0-9]+ +512 +102400 +0 +0 +50% +reverse<4>$' table

# 48 values do not fit in 32 registers. The message names the kernel and a way on, which works.
report 0 sound.ptx planted.ptx && exit 1
grep -E '^error: reverse<48> uses [0-9]+ bytes of local memory on sm_90, and spills [1-9]' said
grep -E '^planted +90 +32 .* reverse<48>$' table
needed=$(grep -oP 'LOCKSTEP_SPILL_BYTES=\K\d+' said)
report $((needed - 1)) planted.ptx && exit 1
report "$needed" planted.ptx
grep '^warning: reverse<48>' said

# A change in what ptxas prints must not pass for an absence of spills.
echo 'ptxas info: other words' >changed.log
report 0 changed.log && exit 1
grep 'found no kernel' said
