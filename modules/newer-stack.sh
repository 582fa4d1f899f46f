#!/usr/bin/env bash
# Builds into build-newer/ with what current clusters run: conda-forge's compiler, Open MPI 5, HDF5
# and Boost, and Debian unstable's Kokkos 5. Needs Debian and micromamba, but no root. Arguments are
# a command to run afterwards in that environment, such as tests/cluster/slurm.sh build-newer.
set -euo pipefail
cd "$(dirname "$0")/.."

die() { echo "newer-stack.sh: $*" >&2 && exit 1; }

command -v micromamba >/dev/null || die "found no micromamba"
mkdir -p .deps
stack=$(realpath .deps)/newer-stack
debian=$stack/debian
libraries=$debian/usr/lib/$(uname -m)-linux-gnu
packages=(gxx_linux-64 cmake ninja pkg-config 'openmpi>=5' 'hdf5=*=mpi_openmpi*' libboost-devel
  'onednn=*=omp*' libhwy liburing oniguruma libutf8proc xxhash yaml-cpp nlohmann_json fmt gtest gmock
  libsentencepiece libcurl libzip zlib zstd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

in_stack() { micromamba run --prefix "$stack" "$@"; }

# Brings Debian unstable's Kokkos, the C library that it was linked with, and protozero.
unpack_from_debian() {
  local mirror runtime package part
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || die "apt knows no Debian mirror; run 'apt-get update'"
  mkdir -p "$work"/{lists/partial,cache,parts}
  echo "deb $mirror unstable main" >"$work/sources.list"
  local apt=(-o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  apt-get -qq "${apt[@]}" update
  runtime=$(apt-cache "${apt[@]}" depends libkokkos-dev | grep -oE 'libkokkos[0-9.]+$')
  (cd "$work" && apt-get -qq "${apt[@]}" download libkokkos-dev "$runtime" libc6/unstable \
    libprotozero-dev)
  for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$debian"; done
  # shellcheck disable=SC2016
  sed -i 's|"/usr/include/kokkos"|"${_IMPORT_PREFIX}/include/kokkos"|' \
    "$libraries/cmake/Kokkos/KokkosTargets.cmake"
  # Debian leaves out the empty archives of two parts that are all headers, but CMake wants them.
  for part in algorithms simd; do echo '!<arch>' >"$libraries/libkokkos$part.a"; done
}

if [[ $(cat "$stack/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  rm -rf "$stack"
  micromamba create --quiet --yes --prefix "$stack" --channel conda-forge "${packages[@]}"
  unpack_from_debian
  echo "${packages[*]}" >"$stack/installed"
fi

loader=("$libraries"/ld-linux*)
LDFLAGS="-Wl,--dynamic-linker=${loader[0]} -Wl,-rpath,$libraries" \
  in_stack cmake -S . -B build-newer -G Ninja "-DCMAKE_PREFIX_PATH=$stack" \
  "-DKokkos_DIR=$libraries/cmake/Kokkos" "-DPROTOZERO_INCLUDE_DIR=$debian/usr/include" \
  "-DLOCKSTEP_WERROR=${LOCKSTEP_WERROR:-OFF}"
in_stack cmake --build build-newer --parallel "$(nproc)" --target lockstep late_start
build-newer/bin/lockstep --version
(($# == 0)) || in_stack "$@"
