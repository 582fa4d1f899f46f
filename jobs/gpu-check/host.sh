#!/usr/bin/env bash
# Describes the host, and fails unless the program loads and ranks start. Usage: host.sh PROGRAM
set -uo pipefail
status=0

missing=$(ldd "$1" | awk '/not found/ { print $1 }' | sort -u | xargs)
if [[ -n $missing ]]; then
  echo "error: found no $missing; load a CUDA toolkit, cuDNN and NCCL, or put the python3 of a" \
    "PyTorch for the same CUDA on PATH"
  status=1
fi
uname -srm
echo "$(nproc) cores, pages of $(getconf PAGESIZE) bytes, $(grep MemTotal /proc/meminfo)"
ldd "$1" | grep -E 'lib(cuda|cublas|cudnn|nv|nccl)'
"$1" --version || status=1
mpirun -n 2 true || { echo "error: mpirun cannot start two ranks" && status=1; }

if ! command -v nvidia-smi >/dev/null; then
  echo "error: found no nvidia-smi, so the host seems to have no NVIDIA driver"
  exit 1
fi
nvidia-smi --query-gpu=name,driver_version,memory.total,power.limit --format=csv,noheader |
  sed 's/^/figure: /'
nvidia-smi || status=1
nvidia-smi topo -m
exit $status
