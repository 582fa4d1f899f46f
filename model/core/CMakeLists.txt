lockstep_library(lockstep_core KOKKOS SOURCES device.cpp tensor_spec.cpp PRIVATE PkgConfig::xxhash)
