#!/usr/bin/env bash
# Builds for CUDA, and packs all that jobs/gpu-check.sh needs with Debian 12's Open MPI and HDF5.
# The host that unpacks it needs this machine's kind of processor, glibc 2.36 or later, and NVIDIA's
# driver and libraries.
# Usage: gpu-bundle.sh [FILE]    (build-cuda/lockstep-gpu.tar.gz)
set -euo pipefail
archive=$(realpath -m "${1:-$(dirname "$0")/../build-cuda/lockstep-gpu.tar.gz}")
cd "$(dirname "$0")/.."
modules/debian.sh patchelf
modules/build.sh cuda >&2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/lockstep-gpu system=/usr/lib/$(g++ -print-multiarch)
mpi=$bundle/mpi
mapfile -t programs < <(find build-cuda/jobs/gpu-check -maxdepth 1 -type f -executable)
programs+=(build-cuda/{bin/lockstep,tests/gpu/gpu_tests})
mkdir -p "$mpi"/{bin,lib,ompi,pmix,share,etc}
cp -r --parents "${programs[@]}" build-cuda/kernels.txt docs/gpu-check.md jobs/gpu-check{,.sh} \
  jobs/benchmark/{gemma3,deltanet,mixture} modules/local-mpi.sh tests/fixtures "$bundle"

# Only what joins the ranks of one host.
cp -L /usr/bin/orterun "$mpi/bin/mpirun"
cp -L /usr/bin/orted "$mpi/bin/"
cp -L "$system"/openmpi/lib/openmpi3/*.so "$mpi/ompi/"
rm -f "$mpi"/ompi/*{ofi,psm,ucx,openib,uct,usnic,treematch,pvfs2,slurm,_tm,gridengine,plm_rsh,btl_tcp}*.so
cp -L "$system"/pmix2/lib/pmix/*.so "$mpi/pmix/"
cp -rL /usr/share/openmpi "$mpi/share/"
hosts_own='/lib(c|m|dl|rt|pthread|util|resolv|stdc\+\+|gcc_s|cuda|cudart|cublas(Lt)?|cudnn\w*|nccl|nvrtc)\.so'
for file in "${programs[@]}" "$mpi"/{bin,ompi,pmix}/*; do ldd "$file"; done |
  awk '$3 ~ /^\// { print $3 }' | sort -u | grep -vE "$hosts_own" | xargs -I{} cp -L {} "$mpi/lib/"

# Through the programs and not LD_LIBRARY_PATH, which would also reach the host's PyTorch.
for file in "${programs[@]/#/$bundle/}" "$mpi"/{bin,lib,ompi,pmix}/*; do
  chmod u+w "$file"
  strip "$file"
  patchelf --force-rpath --set-rpath "\$ORIGIN/$(realpath --relative-to "$(dirname "$file")" "$mpi/lib")" "$file"
done
cat >"$mpi/env.sh" <<'END'
OPAL_PREFIX=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export OPAL_PREFIX OPAL_PKGDATADIR=$OPAL_PREFIX/share/openmpi OPAL_SYSCONFDIR=$OPAL_PREFIX/etc
export PATH=$OPAL_PREFIX/bin:$PATH OMPI_MCA_plm=isolated PMIX_MCA_gds=hash
export OMPI_MCA_mca_base_component_path=$OPAL_PREFIX/ompi
export PMIX_MCA_mca_base_component_path=$OPAL_PREFIX/pmix PMIX_PKGLIBDIR=$OPAL_PREFIX/pmix
export OMPI_MCA_btl_vader_single_copy_mechanism=none
END

tar -czf "$archive" -C "$work" lockstep-gpu
mebibytes=$(du --apparent-size -m "$archive" | cut -f 1)
echo "$archive: $mebibytes MiB"
if ((mebibytes > 56)); then
  echo "A bundle must stay within 56 MiB, so that it and a checkout are under 64 MiB" >&2
  exit 1
fi
