#!/usr/bin/env bash
# Installs and packs a build, and uses the result as a cluster's user would.
# Usage: install.sh [BUILD_FOLDER]
set -euo pipefail
# shellcheck source=tests/cluster/checks.sh
source "$(dirname "$0")/checks.sh"
trap 'rm -rf "$work"' EXIT

build=$(realpath "${1:-$checkout/build}")
[[ -x $build/bin/lockstep ]] || fail "found no $build/bin/lockstep; run modules/build.sh cpu"
version=$("$build/bin/lockstep" --version | sed -n '1s/^lockstep //p')
# Each of these characters means something to a shell, to Tcl or to Lua.
prefix="$work/o'neil \"apps\" \$HOME [x] {y"
deps=$checkout/.deps

"$checkout/modules/debian.sh" file man-db zsh tcl lua5.3 lua-filesystem lua-json lua-posix lua-term
# Debian does not let these two be installed together.
"$checkout/tests/cluster/unpack.sh" "$deps/lmod" lmod
"$checkout/tests/cluster/unpack.sh" "$deps/environment-modules" environment-modules

cd "$work"
chmod 1777 .
write_recipe 6
chmod -R a+rX .
"$build/bin/lockstep" train --config recipe.yaml --out plain >/dev/null 2>plain.log ||
  fail "$(cat plain.log)"
cmake --install "$build" --prefix "$work/first-place" >/dev/null
mv first-place "$prefix"

commands() { "$build/bin/lockstep" --help | sed -nE 's/^  ([a-z-]+)  .*/\1/p'; }
options() { "$build/bin/lockstep" "$1" --help | sed -nE 's/^  (--[a-z0-9-]+).*/\1/p'; }

# Trains on two ranks, as a user without rights, where the checkout and the build are empty folders.
trains_alone() {
  local out=$work/run-$RANDOM
  unshare --mount true 2>/dev/null || skip "hiding the checkout needs a mount namespace"
  # shellcheck disable=SC2016
  unshare --mount bash -ec 'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; exec "$@"' \
    bash "$build" "$checkout" \
    setpriv --reuid=nobody --regid=nogroup --clear-groups env HOME="$work" \
    mpirun -n 2 "$1" train --config recipe.yaml --zero 3 --out "$out"
  expect_plain_bits "$out"
  expect_plain_answer "$build/bin/lockstep" "$1" "$out"
}

installation_trains() { trains_alone "$prefix/bin/lockstep"; }

installation_names_no_source() {
  if grep -rlF -e "$checkout" -e "$build" -e first-place "$prefix/share"; then return 1; fi
  [[ $(ldd "$prefix/bin/lockstep") != @(*"$checkout"*|*"not found"*) ]]
}

sweep_reads_lists() { "$checkout/tests/cluster/sweep-lists.sh" "$prefix/bin/lockstep-sweep"; }

archive_trains() {
  cpack --config "$build/CPackConfig.cmake" -B packages
  mkdir archive
  tar -xf packages/lockstep-"$version"-cpu-*.tar.gz -C archive --strip-components=1
  diff -r archive "$prefix"
  trains_alone "$work/archive/bin/lockstep"
}

debian_package_trains() {
  cpack --config "$build/CPackConfig.cmake" -B packages -G DEB
  expect_text "$(dpkg-deb --field packages/*.deb Depends)" libboost-program-options
  apt-get install --simulate ./packages/*.deb
  dpkg-deb --extract packages/*.deb debian
  trains_alone "$work/debian/usr/bin/lockstep"
}

# Defines 'module' as the tool's own start-up script does.
use_tool() {
  unset LOADEDMODULES _LMFILES_ MANPATH XDG_DATA_DIRS
  export HOME=$work PATH=/usr/local/bin:/usr/bin:/bin MODULEPATH=$work/$1-$2
  mkdir -p "$MODULEPATH/lockstep"
  case $1 in
    lmod) tool=("$deps/lmod/usr/share/lmod/lmod/libexec/lmod") ;;
    environment-modules) tool=(tclsh "$deps/$1/usr/lib/modulecmd.tcl") ;;
  esac
  module() { eval "$("${tool[@]}" bash "$@")"; }
}

module_loads() {
  use_tool "$1" linked
  local before=$PATH
  ln -s "$prefix/share/modulefiles/lockstep/$version-cpu" "$MODULEPATH/lockstep"
  module load lockstep
  expect "$(command -v lockstep)" "$prefix/bin/lockstep"
  expect "$(command -v lockstep-requeue)" "$prefix/bin/lockstep-requeue"
  cmp "$LOCKSTEP_JOBS/sweep.sbatch" "$checkout/jobs/slurm/sweep.sbatch"
  cmp "$LOCKSTEP_JOBS/cpu.sbatch" "$checkout/jobs/slurm/cpu.sbatch"
  expect "$(man --where lockstep)" "$prefix/share/man/man1/lockstep.1"
  expect_text "$MANPATH" :/usr/share/man
  expect "$XDG_DATA_DIRS" "$prefix/share:/usr/local/share:/usr/share"
  expect_text "$(module help lockstep 2>&1)" "Lockstep $version, built for cpu"
  lockstep train --config recipe.yaml --out "$1-run"
  expect_plain_bits "$1-run"
  module unload lockstep
  expect "$PATH ${LOCKSTEP_JOBS:-}${XDG_DATA_DIRS:-}" "$before "
}

copied_module_is_refused() {
  use_tool "$1" copied
  cp "$prefix/share/modulefiles/lockstep/$version-cpu" "$MODULEPATH/lockstep"
  expect_text "$(module load lockstep 2>&1 | tr -s ' \n' ' ')" "instead of copying it"
}

# A project with nothing but the modulefile, configured with a site's modules loaded.
module_loads_what_the_build_had() {
  use_tool "$1" site
  mkdir -p "$1-project" "$MODULEPATH/mpi" "$1-prefix/bin"
  printf '#%%Module\nsetenv SITE_MPI loaded\n' >"$MODULEPATH/mpi/5.0"
  cat >"$1-project/CMakeLists.txt" <<'CMAKE'
cmake_minimum_required(VERSION 3.20)
project(Modulefile VERSION 1 LANGUAGES NONE)
set(CMAKE_INSTALL_LIBDIR lib)
set(LOCKSTEP_DEVICE cpu)
include(GNUInstallDirs)
include(${CHECKOUT}/modules/Modulefile.cmake)
lockstep_install_modulefile()
CMAKE
  LOADEDMODULES=mpi/5.0:lockstep/0 cmake -S "$1-project" -B "$1-build" "-DCHECKOUT=$checkout"
  cmake --install "$1-build" --prefix "$work/$1-prefix"
  cp "$prefix/bin/lockstep" "$1-prefix/bin"
  module use "$work/$1-prefix/share/modulefiles"
  module load lockstep
  expect "$LOADEDMODULES $SITE_MPI" "mpi/5.0:lockstep/1-cpu loaded"
  module unload lockstep
  expect "${SITE_MPI:-}" ""
}

man_page_has_every_option() {
  local page command option
  page=$(MANWIDTH=400 man --warnings --local-file "$prefix/share/man/man1/lockstep.1" 2>man.log)
  expect "$(cat man.log)" ""
  expect_text "$page" "--global-batch N"
  for command in $(commands); do
    expect_text "$page" "$("$build/bin/lockstep" "$command" --help | sed -n 2p)"
    for option in $(options "$command"); do expect_text "$page" " $option "; done
  done
}

completed() {
  PREFIX=$prefix TERM=dumb timeout 30 zsh -f "$checkout/tests/cluster/type-tab.zsh" "$@"
}

shell_completes() {
  expect "$(completed "$1" "tra")" "train"
  expect "$(completed "$1" "train --global-b")" "train --global-batch"
  expect "$(completed "$1" "train --offload-params d")" "train --offload-params disk"
  expect "$(completed "$1" "train --shuffle=f")" "train --shuffle=false"
  expect "$(completed "$1" "train --data plain.log row")" "train --data plain.log rows.jsonl"
  expect "$(completed "$1" "train --out pl" | tr -d /)" "train --out plain"
  expect "$(completed "$1" "train --steps row")" "train --steps row"
  expect "$(completed "$1" "plan --ranks-p")" "plan --ranks-per-node"
  expect "$(completed "$1" "train --ranks-p")" "train --ranks-p"
}

check installation_trains
check installation_names_no_source
check sweep_reads_lists
check archive_trains
check debian_package_trains
for tool in lmod environment-modules; do
  check module_loads "$tool"
  check copied_module_is_refused "$tool"
  check module_loads_what_the_build_had "$tool"
done
check man_page_has_every_option
check shell_completes bash
check shell_completes zsh
finish
