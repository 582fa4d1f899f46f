# NVIDIA's libraries. A CUDA build needs them all. A CPU build only looks for their headers, with
# which its tests simulate a GPU.

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  set(need REQUIRED)
elseif(LOCKSTEP_TESTS)
  set(need "")
else()
  return()
endif()

find_package(CUDAToolkit 12 QUIET ${need})
set(roots ${NCCL_ROOT} $ENV{NCCL_ROOT} $ENV{NCCL_HOME} ${CUDNN_ROOT} $ENV{CUDNN_ROOT}
  $ENV{CUDNN_HOME} ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${roots} PATH_SUFFIXES include ${need})
if(CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR)
  add_library(lockstep_nvidia_headers INTERFACE IMPORTED)
  target_include_directories(lockstep_nvidia_headers INTERFACE
    ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
endif()
if(NOT LOCKSTEP_DEVICE STREQUAL "cuda")
  return()
endif()

find_library(NCCL_LIBRARY nccl HINTS ${roots} PATH_SUFFIXES lib lib64 REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${roots} PATH_SUFFIXES include REQUIRED)
find_library(CUDNN_LIBRARY cudnn HINTS ${roots} PATH_SUFFIXES lib lib64 REQUIRED)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS ${CUDNN_FRONTEND_ROOT} ${roots} PATH_SUFFIXES include REQUIRED)

add_library(lockstep_cudnn INTERFACE IMPORTED)
target_include_directories(lockstep_cudnn INTERFACE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
# The front end's own copy of the JSON library would clash with ours.
target_compile_definitions(lockstep_cudnn INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(lockstep_cudnn INTERFACE ${CUDNN_LIBRARY} CUDA::nvrtc CUDA::cudart)

if("${Kokkos_ARCH}" MATCHES "(VOLTA|TURING|AMPERE|ADA|HOPPER|BLACKWELL)([0-9]+)")
  set(LOCKSTEP_CUDA_ARCHITECTURE ${CMAKE_MATCH_2})
else()
  message(FATAL_ERROR "Expected a Kokkos for Volta or a later GPU; the one in ${Kokkos_DIR} is "
    "for '${Kokkos_ARCH}'")
endif()
if(LOCKSTEP_REQUIRED_ARCH AND NOT LOCKSTEP_REQUIRED_ARCH IN_LIST Kokkos_ARCH)
  message(FATAL_ERROR "Expected a Kokkos for ${LOCKSTEP_REQUIRED_ARCH}, but the one in "
    "${Kokkos_DIR} is for ${Kokkos_ARCH}")
endif()
# Kokkos names the driver's library, which a login node does not have.
add_link_options(-Wl,--as-needed)
