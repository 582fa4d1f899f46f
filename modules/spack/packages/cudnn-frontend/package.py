# Spack's recipes get their vocabulary from a star import.
# ruff: noqa: F403, F405
from spack.package import *


class CudnnFrontend(Package):
    """The headers of NVIDIA's C++ interface to cuDNN's graphs."""

    homepage = "https://github.com/NVIDIA/cudnn-frontend"
    git = "https://github.com/NVIDIA/cudnn-frontend.git"

    license("MIT")

    version("1.23.0", tag="v1.23.0", commit="fb682ce761a2705e40f9b5d528737a3e0eb33cec")

    def install(self, spec: Spec, prefix: "Prefix") -> None:
        install_tree("include", prefix.include)
