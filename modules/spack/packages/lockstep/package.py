# Spack's recipes get their vocabulary from a star import.
# ruff: noqa: F403, F405
from pathlib import Path

from spack.package import *


class Lockstep(CMakePackage, CudaPackage):
    """Trains language models on MPI clusters, with the same bits on every layout."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[4].as_uri()
    homepage = f"{git}/README.md"

    license("Apache-2.0")

    version("main", branch="main")

    variant("parquet", default=False, description="Read Parquet files through Apache Arrow")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("nlohmann-json@3.11:", type="build")
    depends_on("protozero", type="build")

    depends_on("mpi")
    depends_on("hdf5@1.10.2:")
    depends_on("boost@1.74: +iostreams +program_options")
    depends_on("curl@7.68:")
    depends_on("fmt")
    depends_on("highway@1:")
    depends_on("liburing")
    depends_on("libzip")
    depends_on("oniguruma")
    depends_on("sentencepiece")
    depends_on("utf8proc")
    depends_on("xxhash")
    depends_on("yaml-cpp")
    depends_on("zlib-api")
    depends_on("zstd")
    depends_on("arrow@21: +parquet +snappy +zlib +zstd", when="+parquet")
    depends_on("googletest +gmock", type="test")

    with when("~cuda"):
        depends_on("kokkos@3.4: +openmp ~cuda")
        depends_on("onednn@2.6: cpu_runtime=omp")

    with when("+cuda"):
        depends_on("cuda@12:")
        depends_on("cuda@12.1:", when="cuda_arch=90")
        depends_on("kokkos@4.1: +cuda +wrapper")
        depends_on("cudnn@9:")
        depends_on("cudnn-frontend", type="build")
        depends_on("nccl")
        for arch in CudaPackage.cuda_arch_values:
            depends_on(f"kokkos cuda_arch={arch}", when=f"cuda_arch={arch}")
            depends_on(f"nccl cuda_arch={arch}", when=f"cuda_arch={arch}")
        depends_on("kokkos@4.7.01:", when="^cuda@13:")
        # Spack 0.23 knows no Blackwell, and refuses a recipe that names one.
        if "120" in CudaPackage.cuda_arch_values:
            for arch in ("100", "120"):
                depends_on("cuda@12.8:", when=f"cuda_arch={arch}")
                depends_on("kokkos@4.6.01:", when=f"cuda_arch={arch}")
            # Earlier ones have no deterministic backward pass for attention there.
            depends_on("cudnn@9.18:", when="cuda_arch=100")
        conflicts("cuda_arch=none", msg="name the GPU's architecture, such as cuda_arch=90")

    conflicts("%gcc@:11", msg="Lockstep needs the C++20 of GCC 12 or later")
    requires("platform=linux")

    def cmake_args(self) -> "list[str]":
        arguments = [
            self.define("LOCKSTEP_REQUIRED_DEVICE", "cuda" if "+cuda" in self.spec else "cpu"),
            self.define("LOCKSTEP_TESTS", self.run_tests),
            self.define_from_variant("LOCKSTEP_PARQUET", "parquet"),
            # Spack's run paths already name every library.
            self.define("LOCKSTEP_MODULES", ""),
        ]
        if "+cuda" in self.spec:
            for root, package in [
                ("CUDAToolkit_ROOT", "cuda"),
                ("CUDNN_ROOT", "cudnn"),
                ("CUDNN_FRONTEND_ROOT", "cudnn-frontend"),
                ("NCCL_ROOT", "nccl"),
            ]:
                arguments.append(self.define(root, self.spec[package].prefix))
        return arguments

    def setup_run_environment(self, env: "EnvironmentModifications") -> None:
        env.set("LOCKSTEP_JOBS", self.prefix.share.lockstep.jobs)
