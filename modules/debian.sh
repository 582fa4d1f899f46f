#!/usr/bin/env bash
# Installs the Debian packages that are missing: those of the build, and any given as arguments.
# With --list-libraries it only names the build's libraries.
set -euo pipefail

libraries=(libopenmpi-dev openmpi-bin libboost-program-options-dev libdnnl-dev libfmt-dev
  libhdf5-openmpi-dev libhwy-dev libonig-dev libutf8proc-dev liburing-dev libxxhash-dev
  libyaml-cpp-dev nlohmann-json3-dev libgtest-dev libgmock-dev libsentencepiece-dev
  libboost-context-dev libboost-iostreams-dev libprotozero-dev libzip-dev libzstd-dev zlib1g-dev
  libcurl4-openssl-dev)
if [[ ${1:-} == --list-libraries ]]; then
  printf '%s\n' "${libraries[@]}"
  exit 0
fi
packages=(g++ make cmake ninja-build pkg-config dpkg-dev ca-certificates "${libraries[@]}" "$@")

if ! command -v dpkg-query >/dev/null; then
  echo "This is not a Debian system, so nothing is installed; see docs/building.md." >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Ask an administrator to install: ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo "${as_root[@]}")
fi
echo "Installing ${missing[*]}" >&2
# Several scripts may get here at once, and apt would refuse all but one.
exec {lock}<"$0"
flock "$lock"
"${as_root[@]}" apt-get update -qq {lock}<&-
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null {lock}<&-
