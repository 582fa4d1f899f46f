#!/usr/bin/env bash
# Checks a CUDA build on this host's GPUs, measures it, and writes a report as it goes. It goes on
# after a failure, and exits with 1 if there was any. It installs nothing and needs no network.
#
# Usage: gpu-check.sh [--part 1|2] [--bundle FILE] [--build DIR] [--report FILE] [--seconds N]
#                     [--only PATTERN]
#   --part     one half, which ends within 9 minutes; the first has the most valuable results
#   --bundle   what jobs/gpu-bundle.sh made, instead of a build
#   --build    the build's folder (build-cuda)
#   --report   (gpu-report.txt; with --part, gpu-report-1.txt or gpu-report-2.txt)
#   --seconds  the time for everything (535 for each part)
#   --only     the checks whose names match, such as 'kernels|benchmark'
# Options after -- go to the benchmark.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build='' bundle='' report='' seconds='' only=. part=''
while (($# > 0)) && [[ $1 != -- ]]; do
  if [[ ! $1 =~ ^--(part|bundle|build|report|seconds|only)$ || -z ${2:-} ||
    ($1 == --seconds && ! $2 =~ ^[1-9][0-9]{0,6}$) || ($1 == --part && $2 != [12]) ]]; then
    sed -n '2,13s/^# \{0,1\}//p' "$0" >&2
    [[ $1 != --help ]] || exit 0
    echo "Cannot use '${*:1:2}'" >&2
    exit 2
  fi
  printf -v "${1#--}" %s "$2"
  shift 2
done
benchmark_options=("${@:2}")
report=${report:-gpu-report${part:+-$part}.txt}
usual_seconds=$((part ? 535 : 2 * 535))

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ -n $bundle ]]; then
  tar -xzf "$bundle" -C "$work" || exit 2
  root=$work/lockstep-gpu
fi
build=${build:-$root/build-cuda}
program=$build/bin/lockstep tests=$build/tests/gpu/gpu_tests
if [[ ! -x $program || ! -x $tests ]]; then
  echo "Found no build with tests in $build; run modules/build.sh cuda, or give --bundle" >&2
  exit 2
fi

# The checks start their own ranks on this host, even inside a Slurm job.
unset "${!SLURM_@}" "${!PMIX_@}"
# shellcheck source=modules/local-mpi.sh
source "$root/modules/local-mpi.sh"
# shellcheck source=/dev/null
[[ ! -f $root/mpi/env.sh ]] || source "$root/mpi/env.sh"
export LOCKSTEP_FIXTURES=$root/tests/fixtures GTEST_COLOR=no PYTHONUNBUFFERED=1 TMPDIR=$work
# A single process then needs no daemon, which would outlive it if it hung.
export OMPI_MCA_ess_singleton_isolated=1

# Without a toolkit, NVIDIA's libraries may lie inside a PyTorch install.
if [[ $(ldd "$program") == *'not found'* ]]; then
  while IFS= read -r folder; do
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
  done < <(python3 -c 'import glob, sys
for path in sys.path: print(*glob.glob(glob.escape(path) + "/nvidia/*/lib"), sep="\n")' | grep .)
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${CUDA_HOME:-/usr/local/cuda}/lib64
fi

# shellcheck source=jobs/gpu-check/runner.sh
source "$root/jobs/gpu-check/runner.sh"

gpus=$(timeout 10 nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
[[ ${CUDA_VISIBLE_DEVICES-,} == *,* ]] || gpus=1
first_gpu=${CUDA_VISIBLE_DEVICES-0}
layouts='*Invariance.Delayed*/aligned_bf16:*Invariance.Delayed*/tied_fp32:RowRanks.*Narrow*' without_bf16=''
if [[ $(timeout 20 "$program" --version 2>&1) == *'kernels: sm_7'* ]]; then
  layouts='*Invariance.Delayed*_fp32' without_bf16=':*bf16*:*Bf16*:TiersOfLargeGroups.*:GpuFlash*:*InLessMemory*:*State*/muon:*qlora:*/regression:*/minillm:*/grpo_clipped'
fi
of() { echo "--gtest_filter=$1-${2:-}$without_bf16"; }
suite=("$tests" --gtest_brief=1)

check_with_bf16() {
  if [[ -n $without_bf16 ]]; then skip "$1" "it needs bf16"; else check "$@"; fi
}

# check_in_python NAME SCRIPT ARGUMENT...
check_in_python() {
  if command -v python3 >/dev/null; then
    check_with_bf16 "$1" python3 "$root/jobs/gpu-check/$2" "${@:3}"
  else
    skip "$1" "it needs python3"
  fi
}

benchmark() {
  check_in_python "$1" benchmark.py "${1#benchmark-}" --build "$build" --kept "$work" \
    "${benchmark_options[@]}"
}

sanitize() {
  if command -v compute-sanitizer >/dev/null; then
    check "$1" compute-sanitizer --tool "$1" --error-exitcode 9 --report-api-errors no \
      --kernel-name kns=lockstep "$tests" "$(of "$2")"
  else
    skip "$1" "compute-sanitizer is not installed"
  fi
}

# The seconds of a part's turns add up to less than its time. A timing has a turn to itself.
turn 1,2 15
check host "$root/jobs/gpu-check/host.sh" "$program"
turn 1 30
benchmark self-test
turn 1,2 35
benchmark benchmark-0.5b
turn 1 140
check kernels "${suite[@]}" "$(of 'Gpu*:FarRows.*:*Twins*' 'GpuFlash*')"
check_with_bf16 flash "${suite[@]}" "$(of 'GpuFlash*')"
check cudnn "${suite[@]}" "$(of 'Cudnn.*')"
check host-adamw "${suite[@]}" "$(of 'Optimizer*:*EachBackEnd*')"
check self-test-faults "${suite[@]}" "$(of 'SelfTest*')"
check reference "${suite[@]}" "$(of '*Reference*tuned:ReferenceHead.*')"
check_in_python gradients pytorch_gradients.py "$program"
turn 1 25
benchmark benchmark-profile
turn 1 20
check_with_bf16 benchmark-attention "$build/jobs/gpu-check/attention_rates"
turn 1 55
benchmark benchmark-1.5b
turn 1 60
benchmark benchmark-recipes
turn 1 150
benchmark benchmark-7b

turn 2 30
benchmark benchmark-offload
turn 2 100
benchmark benchmark-pytorch
turn 2 25
benchmark benchmark-short-rows
turn 2 20
benchmark benchmark-long-row
turn 2 10
benchmark benchmark-integer-sums
turn 2 200
check families "${suite[@]}" "$(of '*Family*:TiersInFp16.*:TiersWithLora.*:*TiersOfState*' '*RowRanks*')"
check invariance "${suite[@]}" "$(of '*Invariance.*:*Tiers.EveryCombination*/aligned*:TiersOfLarge*:Resumes.From*')"
check post-training "${suite[@]}" "$(of '*/PostTrainingLayouts.*')"
check program "$root/jobs/gpu-check/same-bits.sh" "$program" "$LOCKSTEP_FIXTURES" "$work"
check_with_bf16 row-ranks env "CUDA_VISIBLE_DEVICES=${first_gpu%%,*}" mpirun -n 3 "${suite[@]}" \
  "$(of 'RowRanks.*Packed*:*RowRanksOfFamily*/qwen3*:*RowRanksOfFamily*/g*')"
check shared-gpu env "CUDA_VISIBLE_DEVICES=${first_gpu%%,*}" mpirun -n 2 "${suite[@]}" \
  "$(of "$layouts:InvarianceControl.*")"
# NCCL's kernels spin until their peers run, so other processes on the GPU would slow them greatly.
turn 2 40
if ((gpus > 1)); then
  check nccl mpirun -n $((gpus < 4 ? gpus : 4)) "${suite[@]}" "$(of "$layouts")"
else
  # NCCL takes two ranks on one GPU only if it believes them to be on two hosts.
  as_host=(-n 1 env NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1)
  check nccl-on-one-gpu mpirun "${as_host[@]}" NCCL_HOSTID=a "${suite[@]}" "$(of "$layouts")" \
    : "${as_host[@]}" NCCL_HOSTID=b "${suite[@]}" "$(of "$layouts")"
fi
turn 2 55
each_kernel='GpuFlash.TakesRows*:GpuHopper.Gives*:GpuFusedLoss.*:GpuHopperProducts.Reject*:GpuDeltaRule.TakesWrites*'
sanitize memcheck "$each_kernel:*Twins*/fp32_*:*EachBackEnd*/tuned"
# It is far slower, so it gets the kernels that use shared memory, on few shapes.
sanitize racecheck "$each_kernel:*Twins.Norms/fp32_aligned:*Twins.CrossEntropy/fp32_aligned:*Twins.AttentionToACache/fp32_aligned"

if ((${#names[@]} == 0)); then
  echo "--only: no check${part:+ of part $part} matches '$only'" >&2
  exit 2
fi
run_checks "${seconds:-$usual_seconds}" $usual_seconds
