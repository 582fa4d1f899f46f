lockstep_library(lockstep_core KOKKOS
  SOURCES device.cpp device_link_${LOCKSTEP_DEVICE}.cpp tensor_spec.cpp
  PRIVATE PkgConfig::xxhash)
