#!/usr/bin/env bash
# Unpacks Debian packages into a folder, unless it holds them already. Unlike an installation this
# starts no service, adds no user or login script, and lets packages that conflict lie side by side.
# Usage: unpack.sh FOLDER PACKAGE...
set -euo pipefail

folder=${1:?usage: unpack.sh FOLDER PACKAGE...}
shift
[[ $(cat "$folder/unpacked" 2>/dev/null) != "$*" ]] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,cache} "$folder"
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
  -o "APT::Sandbox::User=$(id -un)")
echo "Unpacking $* into $folder" >&2
# A third-party list may be out of reach; only the download has to succeed.
"${apt[@]}" update || true
(cd "$work" && "${apt[@]}" download "$@")
for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
echo "$*" >"$folder/unpacked"
