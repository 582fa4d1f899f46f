#!/usr/bin/env bash
# Cross-compiles for 64-bit Arm on an x86-64 Debian machine, into build-aarch64-cpu/ or
# build-aarch64-cuda/. On an Arm machine, use modules/build.sh. KOKKOS_ARCH is as it is there.
# Usage: aarch64.sh cpu|cuda [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/.."

device=${1:-} architecture=${KOKKOS_ARCH:-HOPPER90} unpacked=$PWD/.deps/aarch64
case $device in
  cpu) backend=openmp kokkos=$unpacked/kokkos-openmp ;;
  cuda) backend=cuda kokkos=$unpacked/kokkos-cuda-$architecture ;;
  *)
    echo "Usage: $0 cpu|cuda [TARGET...]" >&2
    exit 2
    ;;
esac
shift
modules/debian.sh g++-aarch64-linux-gnu
recipe=$(modules/debian.sh --list-libraries | cat - modules/aarch64-sysroot.sh | sha256sum)
if [[ $(cat "$unpacked/sysroot/recipe" 2>/dev/null) != "$recipe" ]]; then
  rm -rf "$unpacked/sysroot"
  modules/aarch64-sysroot.sh "$unpacked/sysroot"
  echo "$recipe" >"$unpacked/sysroot/recipe"
fi

toolchain=-DCMAKE_TOOLCHAIN_FILE=$PWD/modules/Aarch64.cmake
options=("$toolchain" "-DKokkos_ROOT=$kokkos" -UKokkos_DIR "-DLOCKSTEP_REQUIRED_DEVICE=$device"
  -DLOCKSTEP_PARQUET=OFF "-DLOCKSTEP_WERROR=${LOCKSTEP_WERROR:-OFF}")
if [[ $device == cuda ]]; then
  modules/require-nvcc.sh "$architecture"
  [[ -d $unpacked/nvidia ]] || modules/aarch64-nvidia.sh "$unpacked/nvidia"
  frontend=${CUDNN_FRONTEND_ROOT:-$PWD/.deps/cudnn-frontend}
  [[ -d $frontend/include ]] || modules/cudnn-frontend.sh "$frontend"
  options+=("-DCUDNN_FRONTEND_ROOT=$frontend" "-DLOCKSTEP_SPILL_BYTES=${LOCKSTEP_SPILL_BYTES:-}")
  # The toolkit's headers are the same for both processors, and the first libraries found are Arm's.
  export NVCC_WRAPPER_DEFAULT_COMPILER=aarch64-linux-gnu-g++
  export NVCC_PREPEND_FLAGS="--target-directory x86_64-linux -L$unpacked/nvidia/lib"
fi

export CMAKE_GENERATOR=Ninja KOKKOS_SOURCES=$PWD/.deps/kokkos-debian
[[ -d $kokkos ]] || modules/build-kokkos.sh "$backend" "$kokkos" "$architecture" "$toolchain"
cmake -S . -B "build-aarch64-$device" "${options[@]}" --log-level=WARNING >/dev/null
cmake --build "build-aarch64-$device" --parallel "$(nproc)" --target "${@:-lockstep}"
