#!/usr/bin/env bash
# Checks a CUDA build on this host's GPUs, measures it, and writes one report. It goes on after a
# failure, and exits with 1 if there was any. It installs nothing and needs no network.
#
# Usage: gpu-check.sh [--bundle FILE] [--build DIR] [--report FILE] [--seconds N] [--only PATTERN]
#   --bundle   what jobs/gpu-bundle.sh made, instead of a build
#   --build    the build's folder (build-cuda)
#   --report   (gpu-report.txt)
#   --seconds  the time for everything (465)
#   --only     the checks whose names match, such as 'kernels|benchmark'
# Options after -- go to the benchmark.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build='' bundle='' report=gpu-report.txt seconds=465 only=.
while (($# > 0)) && [[ $1 != -- ]]; do
  if [[ ! $1 =~ ^--(bundle|build|report|seconds|only)$ || $# == 1 ||
    ($1 == --seconds && ! $2 =~ ^[1-9][0-9]*$) ]]; then
    sed -n '2,11s/^# \{0,1\}//p' "$0" >&2
    [[ $1 == --help ]] && exit 0 || exit 2
  fi
  printf -v "${1#--}" %s "$2"
  shift 2
done
benchmark_options=("${@:2}")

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
: >"$report" || exit 2

# The checks start their own ranks on this host, even inside a Slurm job.
unset "${!SLURM_@}" "${!PMIX_@}"
# shellcheck source=modules/local-mpi.sh
source "$root/modules/local-mpi.sh"
# shellcheck source=/dev/null
[[ ! -f $root/mpi/env.sh ]] || source "$root/mpi/env.sh"
export LOCKSTEP_FIXTURES=$root/tests/fixtures GTEST_COLOR=no

# Without a toolkit, NVIDIA's libraries may lie inside a PyTorch install.
if [[ $(ldd "$program") == *'not found'* ]]; then
  while IFS= read -r folder; do
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
  done < <(python3 -c 'import glob, sys
for path in sys.path: print(*glob.glob(glob.escape(path) + "/nvidia/*/lib"), sep="\n")' | grep .)
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${CUDA_HOME:-/usr/local/cuda}/lib64
fi

failures=0
record() { printf '%-8s %-16s %s\n' "$@" | tee -a "$work/summary"; }
skip() { [[ ! $1 =~ $only ]] || record skipped "$1" "$2"; }

# check NAME SECONDS COMMAND...; a longer --seconds stretches every limit alike.
check() {
  local name=$1 limit=$(($2 * seconds / 465)) start=$SECONDS outcome=passed status
  shift 2
  [[ $name =~ $only ]] || return 0
  ((limit < seconds - SECONDS)) || limit=$((seconds - SECONDS))
  printf '\n===== %s: %s\n' "$name" "$*" >>"$work/logs"
  ((limit > 0)) && timeout --kill-after 3 "$limit" "$@" </dev/null >>"$work/logs" 2>&1
  status=$?
  ((status == 0)) || outcome=FAILED failures=$((failures + 1))
  ((status != 124 && limit > 0)) || status="$status, out of time"
  record $outcome "$name" "$((SECONDS - start)) s, exit code $status"
  cat "$work/summary" "$work/logs" >"$report"
}

gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
[[ ${CUDA_VISIBLE_DEVICES-,} == *,* ]] || gpus=1
layouts='*Invariance.Delayed*/aligned_bf16:*Invariance.Delayed*/tied_fp32'
if [[ $("$program" --version 2>&1) == *'kernels: sm_7'* ]]; then
  layouts='*Invariance.Delayed*_fp32' without_bf16=':*bf16*:*Bf16*:TiersOfLargeGroups.*'
fi
of() { echo "--gtest_filter=$1-${without_bf16:-}"; }
suite=("$tests" --gtest_brief=1)

# shellcheck disable=SC2016
check host 10 bash -c 'uname -srm; nproc; free -g; nvidia-smi; nvidia-smi topo -m; "$0" --version' "$program"
check kernels 60 "${suite[@]}" "$(of 'Gpu*:FarRows.*:*Twins*')"
check cudnn 40 "${suite[@]}" "$(of 'Cudnn.*')"
check host-adamw 10 "${suite[@]}" "$(of 'Optimizer*:*EachBackEnd*')"
check reference 40 "${suite[@]}" "$(of '*Reference*tuned:ReferenceHead.*')"
check families 30 "${suite[@]}" "$(of '*Family*:TiersInFp16.*:TiersWithLora.*')"
check invariance 60 "${suite[@]}" "$(of '*Invariance.*:*Tiers.EveryCombination*/aligned*:TiersOfLarge*:Resumes.From*')"
if ((gpus > 1)); then
  check nccl 50 mpirun -n $((gpus < 4 ? gpus : 4)) "${suite[@]}" "$(of "$layouts")"
else
  # NCCL takes two ranks on one GPU only if it believes them to be on two hosts.
  as_host=(-n 1 env NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1)
  check nccl-on-one-gpu 50 mpirun "${as_host[@]}" NCCL_HOSTID=a "${suite[@]}" "$(of "$layouts")" \
    : "${as_host[@]}" NCCL_HOSTID=b "${suite[@]}" "$(of "$layouts")"
fi
first_gpu=${CUDA_VISIBLE_DEVICES-0}
check shared-gpu 30 env "CUDA_VISIBLE_DEVICES=${first_gpu%%,*}" mpirun -n 2 "${suite[@]}" \
  "$(of "$layouts:InvarianceControl.*")"
check program 40 "$root/jobs/gpu-check/same-bits.sh" "$program" "$LOCKSTEP_FIXTURES" "$work"

for tool in memcheck racecheck; do
  if command -v compute-sanitizer >/dev/null; then
    check $tool 25 compute-sanitizer --tool $tool --error-exitcode 9 --report-api-errors no \
      --kernel-name kns=lockstep "${suite[@]}" "$(of '*Twins*/fp32_*:*EachBackEnd*/tuned')"
  else
    skip $tool "compute-sanitizer is not installed"
  fi
done

if [[ -n ${without_bf16:-} ]]; then
  skip benchmark "it needs bf16"
elif command -v python3 >/dev/null; then
  check benchmark 465 python3 "$root/jobs/gpu-check/benchmark.py" --build "$build" \
    --seconds $((seconds - SECONDS - 5)) "${benchmark_options[@]}"
  sed -n 's/^figure: /         /p' "$work/logs" 2>/dev/null | tee -a "$work/summary"
else
  skip benchmark "it needs python3"
fi

if [[ ! -s $work/summary ]]; then
  echo "--only: no check matches '$only'" >&2
  exit 2
fi
echo "$failures checks failed in $SECONDS s; the logs are in $report" | tee -a "$work/summary"
touch "$work/logs"
cat "$work/summary" "$work/logs" >"$report"
((failures == 0))
