#!/usr/bin/env bash
# Installs what is missing and builds, into build/ for cpu and build-KIND/ for the others. tsan and
# asan are CPU builds with ThreadSanitizer, and with AddressSanitizer and UBSan; fuzz adds libFuzzer
# to asan. dev is a CPU build that rebuilds quickly after an edit.
# KOKKOS_ARCH names the GPU of a cuda build: VOLTA70, AMPERE80, AMPERE86, ADA89, HOPPER90,
# BLACKWELL100 or BLACKWELL120.
# LOCKSTEP_SPILL_BYTES is the local memory that a tuned GPU kernel may use.
# ARROW_ROOT names where Apache Arrow is, or is to be installed (.deps/arrow).
# Usage: build.sh cpu|dev|cuda|tsan|asan|fuzz [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/.."

folder=build-${1:-} device=cpu backend=openmp
kokkos=openmp architecture=${KOKKOS_ARCH:-HOPPER90} options=()
case ${1:-} in
  cpu) folder=build ;;
  dev) options+=(-DLOCKSTEP_DEV=ON) ;;
  cuda) device=cuda backend=cuda kokkos=cuda-$architecture ;;
  tsan) options+=(-DLOCKSTEP_SANITIZE=thread) ;;
  asan) options+=("-DLOCKSTEP_SANITIZE=address,undefined") ;;
  fuzz) options+=("-DLOCKSTEP_SANITIZE=fuzzer-no-link,address,undefined") ;;
  *)
    echo "Usage: $0 cpu|dev|cuda|tsan|asan|fuzz [TARGET...]" >&2
    exit 2
    ;;
esac
options+=("-DLOCKSTEP_REQUIRED_DEVICE=$device")
shift
modules/debian.sh

options+=(-S . -B "$folder" "-DLOCKSTEP_WERROR=${LOCKSTEP_WERROR:-OFF}" --log-level=WARNING)
export CMAKE_GENERATOR=Ninja
own_kokkos=$PWD/.deps/kokkos-$kokkos
[[ ! -d $own_kokkos ]] || options+=(-UKokkos_DIR "-DKokkos_ROOT=$own_kokkos")
if [[ ${options[*]} == *LOCKSTEP_SANITIZE* ]]; then
  # libFuzzer needs clang, which also compiles the other two in half of GCC's time.
  modules/debian.sh clang libclang-rt-dev libomp-dev llvm
  options+=(-DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++)
else
  arrow=${ARROW_ROOT:-$PWD/.deps/arrow}
  [[ -d $arrow/include/parquet ]] || modules/arrow.sh "$arrow" || echo "Building without Parquet" >&2
  options+=("-DARROW_ROOT=$arrow")
fi
if [[ $device == cuda ]]; then
  modules/require-nvcc.sh "$architecture"
  frontend=${CUDNN_FRONTEND_ROOT:-$PWD/.deps/cudnn-frontend}
  [[ -d $frontend/include ]] || modules/cudnn-frontend.sh "$frontend"
  options+=("-DCUDNN_FRONTEND_ROOT=$frontend" "-DLOCKSTEP_REQUIRED_ARCH=${KOKKOS_ARCH:-}")
  [[ -z ${LOCKSTEP_SPILL_BYTES:-} ]] || options+=("-DLOCKSTEP_SPILL_BYTES=$LOCKSTEP_SPILL_BYTES")
fi

# An installed Kokkos with the right back end comes first; Debian's sources are the fallback.
if ! log=$(cmake "${options[@]}" 2>&1); then
  if [[ -d $own_kokkos || $log != *Kokkos* ]]; then
    echo "$log" >&2
    exit 1
  fi
  echo "Found no installed Kokkos for $backend; building one in $own_kokkos" >&2
  modules/build-kokkos.sh "$backend" "$own_kokkos" "$architecture"
  cmake "${options[@]}" -UKokkos_DIR "-DKokkos_ROOT=$own_kokkos"
fi
# Huge pages make compilers faster.
GLIBC_TUNABLES=glibc.malloc.hugetlb=1 cmake --build "$folder" --parallel "$(nproc)" --target "${@:-all}"
