#!/usr/bin/env bash
# Unpacks Debian's arm64 builds of the libraries that Lockstep needs. It leaves the machine's own
# packages and apt state alone, and needs no root. Usage: aarch64-sysroot.sh FOLDER
set -euo pipefail

sysroot=$(realpath -m "${1:?usage: aarch64-sysroot.sh FOLDER}")
mkdir -p "$(dirname "$sysroot")"
work=$(mktemp -d "$sysroot.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,cache/archives/partial,root}
touch "$work/status"

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
  -o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work/cache"
  -o "APT::Sandbox::User=$(id -un)")
# A third-party list may have nothing for arm64; only the download below has to succeed.
"${apt[@]}" update || true
mapfile -t libraries < <("$(dirname "$0")/debian.sh" --list-libraries)
"${apt[@]}" install --yes --download-only --no-install-recommends "${libraries[@]}"

# Open MPI's package depends on whole compilers, and the cross compiler has C headers of its own.
rm -f "$work"/cache/archives/{cpp,gcc,g++,gfortran,binutils,perl,libperl}[-_0-9]*.deb \
  "$work"/cache/archives/{libc6,linux-libc,libstdc++-*,libgcc-*,libgfortran-*}-dev_*.deb
for package in "$work"/cache/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
# Links from the root would lead to this machine's files.
find "$work/root" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
  ln --symbolic --force --no-dereference --relative "$work/root$(readlink "$link")" "$link"
done
mv "$work/root" "$sysroot"
