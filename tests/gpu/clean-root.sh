#!/usr/bin/env bash
# Tries the bundle of jobs/gpu-bundle.sh in a minimal Debian with no GPU, MPI, compiler or network:
# with NVIDIA's libraries where PyTorch's wheels put them, and without. It needs root.
# Usage: clean-root.sh [BUNDLE]    (build-cuda/lockstep-gpu.tar.gz)
set -Eeuo pipefail
bundle=$(realpath "${1:-$(dirname "$0")/../../build-cuda/lockstep-gpu.tar.gz}")
cd "$(dirname "$0")/../.."
root=$PWD/.deps/clean-root

if [[ ! -d $root ]]; then
  modules/debian.sh mmdebstrap iproute2
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  rm -rf "$root.new"
  mmdebstrap --quiet --variant=essential --include=python3,libstdc++6 bookworm "$root.new" "$mirror"
  mv "$root.new" "$root"
fi
# The mounts below end with this process.
[[ -n ${IN_OWN_NAMESPACES:-} ]] ||
  IN_OWN_NAMESPACES=1 exec unshare --mount --net --pid --fork tests/gpu/clean-root.sh "$bundle"

trap 'echo "Line $LINENO failed"; tail -n 150 "$root/tmp/report"' ERR
ip link set lo up
mount -t proc proc "$root/proc"
mount -t sysfs sysfs "$root/sys"
packages=$root/usr/lib/python3/dist-packages
mkdir -p "$packages" "$root/dev/shm"
for folder in "$root"/{tmp,dev/shm} "$packages"; do mount -t tmpfs tmpfs "$folder"; done
tar -xf "$bundle" -C "$root/tmp"

check() {
  chroot "$root" env -i HOME=/root PATH=/usr/bin /tmp/lockstep-gpu/jobs/gpu-check.sh \
    --report /tmp/report "$@"
}

echo "== Without NVIDIA's libraries"
check --part 1 && false
grep -q '^ *error: found no libcublasLt.*PyTorch' "$root/tmp/report"

echo "== With those of PyTorch"
toolkit=$(dirname "$(realpath "$(command -v nvcc)")")/../lib64
for pair in cu13:lib{cudart,cublas,nvrtc,nvJitLink} cudnn:libcudnn nccl:libnccl; do
  folder=$packages/nvidia/${pair%:*}/lib
  mkdir -p "$folder"
  for library in "$toolkit/${pair#*:}"*.so.*; do
    touch "$folder/${library##*/}"
    mount --bind --read-only "$library" "$folder/${library##*/}"
  done
done
check && false
tests/gpu/failed-for-no-gpu.sh "$root/tmp/report"
grep -q '^lockstep [0-9]' "$root/tmp/report"
grep -E 'cannot start two ranks|not found' "$root/tmp/report" && false

echo "== The libraries that are opened at run time"
cat >"$root/tmp/lockstep-gpu/build-cuda/tests/gpu/gpu_tests" <<'END'
#!/usr/bin/python3
from ctypes import CDLL, byref, c_void_p

assert CDLL("libcudnn.so.9").cudnnGraphVersionCheck() == 0
for part in ("engines_precompiled", "engines_runtime_compiled", "heuristic"):
    CDLL(f"libcudnn_{part}.so.9")
nvrtc, program = CDLL("libnvrtc.so.13"), c_void_p()
nvrtc.nvrtcCreateProgram(byref(program), b"__global__ void f() {}", b"f.cu", 0, None, None)
assert nvrtc.nvrtcCompileProgram(program, 0, None) == 0
END
check --only '^cudnn$'
echo "The bundle works in a clean root"
