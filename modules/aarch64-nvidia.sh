#!/usr/bin/env bash
# Unpacks NVIDIA's libraries for Arm servers, from its Python packages for CUDA 13.0. A cross build
# links with them, and takes the headers of this machine's toolkit. Usage: aarch64-nvidia.sh FOLDER
set -euo pipefail

folder=$(realpath -m "${1:?usage: aarch64-nvidia.sh FOLDER}")
if [[ $(nvcc --version) != *'release 13.'* ]]; then
  echo "A CUDA build for Arm on this machine needs the nvcc of CUDA 13" >&2
  exit 1
fi
mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT

"$(dirname "$0")/debian.sh" python3-pip unzip g++-aarch64-linux-gnu
python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: \
  --platform=manylinux{2014,_2_18,_2_27}_aarch64 --dest "$work" nvidia-cuda-runtime==13.0.96 \
  nvidia-cublas==13.1.0.3 nvidia-cuda-nvrtc==13.0.88 nvidia-cudnn-cu13==9.19.0.56 \
  nvidia-nccl-cu13==2.28.9
mkdir -p "$work/nvidia/lib"
cd "$work/nvidia/lib"
for wheel in "$work"/*.whl; do
  unzip -Z1 "$wheel" | grep -E '/lib(cudart|cudart_static|cudadevrt|cublasLt|nvrtc|cudnn|nccl)\.' |
    xargs unzip -qj "$wheel"
done
for library in *.so.*; do ln -s "$library" "${library%%.so.*}.so"; done
# Kokkos names the driver's library, but calls nothing in it.
aarch64-linux-gnu-gcc -shared -x c /dev/null -Wl,-soname,libcuda.so.1 -o libcuda.so
mv "$work/nvidia" "$folder"
