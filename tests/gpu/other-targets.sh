#!/usr/bin/env bash
# Compiles the kernels for the targets that build-cuda/ is not for: Ampere and Blackwell GPUs, and an
# Arm host. Their table goes to build-cuda/other-targets/kernels.txt. Run modules/build.sh cuda first.
set -euo pipefail
cd "$(dirname "$0")/../.."

modules/aarch64.sh cpu lockstep_kernels lockstep_host_kernels lockstep_offload

# As one file, since most of nvcc's time goes into Kokkos's headers. Those of Kokkos 3.4 are the same
# for every GPU.
folder=build-cuda/other-targets
mkdir -p $folder
printf '#include "%s"\n' model/kernels/gpu/*.cpp >$folder/kernels.cu
kokkos=$(sed -n 's/^Kokkos_DIR:[A-Z]*=//p' build-cuda/CMakeCache.txt)
targets=()
for number in 80 100 120; do
  if [[ $(nvcc --list-gpu-code) == *sm_$number* ]]; then
    targets+=(-gencode "arch=compute_$number,code=sm_$number")
  else
    echo "This nvcc cannot compile for sm_$number"
  fi
done
if ! ${CMAKE_CXX_COMPILER_LAUNCHER:-} nvcc -ccbin aarch64-linux-gnu-g++ --target-directory=x86_64-linux \
  -std=c++17 -DNDEBUG --expt-extended-lambda "${targets[@]}" --ptxas-options=--verbose -I. \
  -isystem "${kokkos%/lib*}/include" -c $folder/kernels.cu -o $folder/kernels.o 2>$folder/gpu.log; then
  cat $folder/gpu.log >&2
  exit 1
fi
modules/kernel-report/report.sh $folder/kernels.txt few ptxas $folder/gpu.log
