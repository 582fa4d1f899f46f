#!/usr/bin/env bash
# Builds Debian's Kokkos sources for machines with no usable Kokkos. Needs no root.
# The sources are kept in KOKKOS_SOURCES (kokkos-debian, beside PREFIX).
# Usage: build-kokkos.sh openmp|cuda PREFIX [KOKKOS_ARCH [CMAKE_OPTION...]]
set -euo pipefail

backend=${1:?usage: build-kokkos.sh openmp|cuda PREFIX [KOKKOS_ARCH]}
prefix=$(realpath -m "${2:?give the folder to install into}")
architecture=${3:-HOPPER90}
sources=${KOKKOS_SOURCES:-$(dirname "$prefix")/kokkos-debian}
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

# edit FILE SED_OPTION...; an edit that no longer applies must not pass unseen.
edit() {
  sed -i.before "${@:2}" "$1"
  if cmp -s "$1" "$1.before"; then
    echo "build-kokkos.sh: cannot patch $1; expected the sources of Kokkos 3.4" >&2
    exit 1
  fi
  rm "$1.before"
}

# Kokkos 3.4 predates Ada, Hopper, Blackwell and CUDA 13. At run time it asks the driver for a GPU's
# limits, apart from one table.
adapt_to_current_cuda() {
  cd "$work/kokkos"
  local cuda=core/src/Cuda/Kokkos_Cuda name number
  edit bin/nvcc_wrapper 's/^default_arch="sm_35"/default_arch="sm_80"/'
  for name in ADA89 HOPPER90 BLACKWELL100 BLACKWELL120; do
    number=${name//[A-Z]/}
    edit cmake/kokkos_arch.cmake -E "/^(KOKKOS_ARCH_OPTION|CHECK_CUDA_ARCH)\(AMPERE86/{
      p; s/AMPERE86/$name/; s/sm_86/sm_$number/; s/NVIDIA[^\"]*/NVIDIA sm_$number/ }"
  done
  edit ${cuda}_BlockSize_Deduction.hpp \
    's/case 86: return 8;/case 86: case 89: case 90: case 100: case 103: case 120: case 121: return 8;/'
  edit ${cuda}_Half.hpp 's/^#if (CUDA_VERSION < 11100)/#if 1/'
  edit ${cuda}Space.cpp 's/cudaMemPrefetchAsync(ptr, bytes, space.cuda_device(),/cudaMemPrefetchAsync(ptr, bytes,\n#if CUDA_VERSION >= 13000\ncudaMemLocation{cudaMemLocationTypeDevice, space.cuda_device()}, 0,\n#else\nspace.cuda_device(),\n#endif\n/'
  # Its smallest blocks and its preference for cache would fill a quarter of an A100 or H100.
  edit ${cuda}_BlockSize_Deduction.hpp \
    's/(threads_per_sm >= opt_threads_per_sm)/(threads_per_sm >= opt_threads_per_sm + (block_size < 256))/'
  for name in KernelLaunch.hpp Instance.cpp; do
    edit ${cuda}_$name -E 's/cudaFuncCachePrefer(Shared|L1)/cudaFuncCachePreferNone/g'
  done
}

if [[ ! -d $sources ]]; then
  download
  mkdir -p "$(dirname "$sources")"
  mv "$work/kokkos" "$sources"
fi
cp -rH "$sources" "$work/kokkos"
(adapt_to_current_cuda)

options=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_STANDARD=17 -DCMAKE_POSITION_INDEPENDENT_CODE=ON
  "-DCMAKE_INSTALL_PREFIX=$prefix" "${@:4}")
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
