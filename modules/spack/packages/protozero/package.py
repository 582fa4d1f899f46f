# Spack's recipes get their vocabulary from a star import.
# ruff: noqa: F403, F405
from spack.package import *


class Protozero(Package):
    """Headers that read and write Protocol Buffers without generated code."""

    homepage = "https://github.com/mapbox/protozero"
    git = "https://github.com/mapbox/protozero.git"

    license("BSD-2-Clause")

    version("1.7.1", tag="v1.7.1", commit="f379578a3f7c8162aac0ac31c2696de09a5b5f93")

    def install(self, spec: Spec, prefix: "Prefix") -> None:
        install_tree("include", prefix.include)
