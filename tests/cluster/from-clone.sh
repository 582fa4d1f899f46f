#!/usr/bin/env bash
# Clones the last commit, then builds, installs and packs it with plain CMake as a user without
# rights, deletes the clone, trains and generates. It compiles everything again, so CI leaves it
# out. It uses the dependencies and the program that 'modules/build.sh cpu' left.
set -euo pipefail
# shellcheck source=tests/cluster/checks.sh
source "$(dirname "$0")/checks.sh"
trap 'rm -rf "$work"' EXIT

as_user=(env -u CMAKE_CXX_COMPILER_LAUNCHER "HOME=$work")
((EUID != 0)) || as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups "${as_user[@]}")

cd "$work"
write_recipe 6
"$checkout/build/bin/lockstep" train --config recipe.yaml --out plain >/dev/null 2>plain.log ||
  fail "$(cat plain.log)"
git clone --quiet "file://$checkout" clone
# Inside the clone, so that it goes with it.
[[ ! -d $checkout/.deps/kokkos-openmp ]] || cp -r "$checkout/.deps/kokkos-openmp" clone/kokkos
((EUID != 0)) || chown -R nobody:nogroup .

builds_installs_and_packs() {
  "${as_user[@]}" cmake -S clone -B clone/build -DLOCKSTEP_TESTS=OFF \
    "-DCMAKE_PREFIX_PATH=$work/clone/kokkos" "-DCMAKE_INSTALL_PREFIX=$work/my apps"
  "${as_user[@]}" cmake --build clone/build --parallel "$(nproc)" --target lockstep
  "${as_user[@]}" cmake --install clone/build
  "${as_user[@]}" cpack --config clone/build/CPackConfig.cmake -B packages
  "${as_user[@]}" cpack --config clone/build/CPackConfig.cmake -B packages -G DEB
  dpkg-deb --extract packages/*.deb debian
  mkdir unpacked
  tar -xf packages/*.tar.gz -C unpacked --strip-components=1
}

trains() {
  local program=$work/$1/bin/lockstep out="run of ${1%/*}"
  "${as_user[@]}" mpirun -n 2 "$program" train --config recipe.yaml --out "$out"
  expect_plain_bits "$out"
  expect_plain_answer "$checkout/build/bin/lockstep" "$program" "$out"
}

check builds_installs_and_packs
rm -rf clone
check trains "my apps"
check trains unpacked
check trains debian/usr
finish
