#!/usr/bin/env bash
# Builds Debian's Kokkos sources for machines with no usable Kokkos. Needs no root.
# Usage: build-kokkos.sh openmp|cuda PREFIX [KOKKOS_ARCH]
set -euo pipefail

backend=${1:?usage: build-kokkos.sh openmp|cuda PREFIX [KOKKOS_ARCH]}
prefix=$(realpath -m "${2:?give the folder to install into}")
architecture=${3:-HOPPER90}
sources=$(dirname "$prefix")/kokkos-debian
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Debian ships Kokkos inside Trilinos. A private copy of the machine's package sources, turned into
# source lists, leaves its own apt state alone.
download() {
  mkdir -p "$work"/{lists/partial,cache,parts,kokkos}
  local list
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    [[ -f $list ]] || continue
    sed -E -e 's/^Types:.*/Types: deb-src/' -e '/^deb-src /d' -e 's/^deb /deb-src /' "$list" \
      >"$work/parts/$(basename "$list")"
  done
  local apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$work/parts"
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  # A third-party list may have no sources; only the download below has to succeed.
  "${apt[@]}" update || true
  (cd "$work" && "${apt[@]}" source --download-only trilinos)
  tar -xf "$work"/trilinos_*.orig.tar.* -C "$work/kokkos" --strip-components=3 \
    --wildcards '*/packages/kokkos/*'
}

# Kokkos 3.4 predates Ada, Hopper and CUDA 13.
adapt_to_current_cuda() {
  cd "$work/kokkos"
  sed -i 's/^default_arch="sm_35"/default_arch="sm_80"/' bin/nvcc_wrapper
  local known='^(KOKKOS_ARCH_OPTION|CHECK_CUDA_ARCH)\(AMPERE86'
  sed -i -E "/$known/{p;s/AMPERE86/ADA89/;s/sm_86/sm_89/;p;s/ADA89/HOPPER90/;s/sm_89/sm_90/}" \
    cmake/kokkos_arch.cmake
  sed -i 's/case 86: return 8;/case 86: case 89: case 90: return 8;/' \
    core/src/Cuda/Kokkos_Cuda_BlockSize_Deduction.hpp
  sed -i 's/^#if (CUDA_VERSION < 11100)/#if 1/' core/src/Cuda/Kokkos_Cuda_Half.hpp
  sed -i 's/cudaMemPrefetchAsync(ptr, bytes, space.cuda_device(),/cudaMemPrefetchAsync(ptr, bytes,\n#if CUDA_VERSION >= 13000\ncudaMemLocation{cudaMemLocationTypeDevice, space.cuda_device()}, 0,\n#else\nspace.cuda_device(),\n#endif\n/' \
    core/src/Cuda/Kokkos_CudaSpace.cpp
  # Its smallest blocks and its preference for cache would fill a quarter of an A100 or H100.
  sed -i 's/(threads_per_sm >= opt_threads_per_sm)/(threads_per_sm >= opt_threads_per_sm + (block_size < 256))/' \
    core/src/Cuda/Kokkos_Cuda_BlockSize_Deduction.hpp
  sed -i -E 's/cudaFuncCachePrefer(Shared|L1)/cudaFuncCachePreferNone/g' \
    core/src/Cuda/Kokkos_Cuda_{KernelLaunch.hpp,Instance.cpp}
}

if [[ ! -d $sources ]]; then
  download
  mkdir -p "$(dirname "$sources")"
  mv "$work/kokkos" "$sources"
fi
cp -r "$sources" "$work/kokkos"
(adapt_to_current_cuda)

options=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_STANDARD=17 -DCMAKE_POSITION_INDEPENDENT_CODE=ON
  "-DCMAKE_INSTALL_PREFIX=$prefix")
case $backend in
  openmp) options+=(-DKokkos_ENABLE_OPENMP=ON) ;;
  cuda) options+=(-DKokkos_ENABLE_CUDA=ON -DKokkos_ENABLE_CUDA_LAMBDA=ON -DKokkos_ENABLE_SERIAL=ON
    "-DKokkos_ARCH_$architecture=ON" "-DCMAKE_CXX_COMPILER=$work/kokkos/bin/nvcc_wrapper") ;;
  *)
    echo "build-kokkos.sh: expected the back end openmp or cuda, found '$backend'" >&2
    exit 2
    ;;
esac

if ! { cmake -S "$work/kokkos" -B "$work/build" "${options[@]}" &&
  cmake --build "$work/build" --parallel "$(nproc)" &&
  cmake --install "$work/build"; } >"$work/log" 2>&1; then
  tail -n 40 "$work/log" >&2
  exit 1
fi
