#!/usr/bin/env bash
# Cross-compiles for 64-bit Arm, and runs the tests of the CPU kernels under emulation, with the
# 64 KiB pages of a Grace host. Usage: aarch64.sh [GTEST_FILTER]
set -euo pipefail
cd "$(dirname "$0")/.."
kernels='*Twins*:*EachBackEnd*:OptimizerKernels.*:Products.*:Numbers.*:FixedPoint.*:InitialValues.*'
filter=${1:-$kernels:SelfTest*:*Reference*tuned}

modules/debian.sh qemu-user
modules/aarch64.sh cpu lockstep library_tests

source modules/local-mpi.sh
# The emulator cannot start Open MPI's daemon, which one rank does not need.
export OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self OMP_WAIT_POLICY=passive
emulate=(qemu-aarch64 -cpu neoverse-n1 -p 65536 -L .deps/aarch64/sysroot)
"${emulate[@]}" build-aarch64-cpu/bin/lockstep --version
"${emulate[@]}" build-aarch64-cpu/tests/library_tests --gtest_brief=1 "--gtest_filter=$filter"
