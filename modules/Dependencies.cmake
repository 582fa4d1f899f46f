# Finds every library, and sets LOCKSTEP_DEVICE to what the Kokkos that was found runs on.

find_package(Kokkos REQUIRED)
if("CUDA" IN_LIST Kokkos_DEVICES)
  set(LOCKSTEP_DEVICE cuda)
elseif("OPENMP" IN_LIST Kokkos_DEVICES)
  set(LOCKSTEP_DEVICE cpu)
else()
  message(FATAL_ERROR "Lockstep needs a Kokkos with the OpenMP or CUDA back end; the one in "
    "${Kokkos_DIR} has '${Kokkos_DEVICES}'. modules/build-kokkos.sh builds one.")
endif()
if(LOCKSTEP_REQUIRED_DEVICE AND NOT LOCKSTEP_REQUIRED_DEVICE STREQUAL LOCKSTEP_DEVICE)
  message(FATAL_ERROR "Expected a Kokkos for ${LOCKSTEP_REQUIRED_DEVICE}, but the one in "
    "${Kokkos_DIR} is for ${LOCKSTEP_DEVICE}")
endif()
message(STATUS "Kokkos ${Kokkos_VERSION} in ${Kokkos_DIR}: building for ${LOCKSTEP_DEVICE}")

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS iostreams program_options)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Serial and parallel builds of HDF5 both serve; the headers of a parallel one include MPI's.
find_package(HDF5 1.10.2 REQUIRED COMPONENTS C)
add_library(lockstep_hdf5 INTERFACE IMPORTED)
target_link_libraries(lockstep_hdf5 INTERFACE HDF5::HDF5 MPI::MPI_CXX)

find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)
pkg_check_modules(oniguruma REQUIRED IMPORTED_TARGET oniguruma)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(sentencepiece REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy>=1.0)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.68)

# protozero is only headers, and has no package file.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_builder.hpp REQUIRED)
add_library(lockstep_protozero INTERFACE IMPORTED)
target_include_directories(lockstep_protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})

option(LOCKSTEP_PARQUET "Read Parquet files, if Apache Arrow is found" ON)
if(LOCKSTEP_PARQUET)
  find_path(ARROW_INCLUDE_DIR parquet/arrow/reader.h HINTS ${ARROW_ROOT} PATH_SUFFIXES include)
  find_library(ARROW_LIBRARY arrow HINTS ${ARROW_ROOT} PATH_SUFFIXES lib lib64)
  find_library(PARQUET_LIBRARY parquet HINTS ${ARROW_ROOT} PATH_SUFFIXES lib lib64)
  if(ARROW_INCLUDE_DIR AND ARROW_LIBRARY AND PARQUET_LIBRARY)
    add_library(lockstep_arrow INTERFACE IMPORTED)
    target_include_directories(lockstep_arrow INTERFACE ${ARROW_INCLUDE_DIR})
    target_link_libraries(lockstep_arrow INTERFACE ${PARQUET_LIBRARY} ${ARROW_LIBRARY})
    # A conda prefix brings a C++ library that is newer than the compiler's.
    target_link_options(lockstep_arrow INTERFACE LINKER:--allow-shlib-undefined)
  else()
    message(STATUS "Found no Apache Arrow, so this build does not read Parquet")
  endif()
endif()

if(LOCKSTEP_DEVICE STREQUAL "cpu")
  # Debian's package file for oneDNN asks for OpenCL, which the CPU kernels do not use.
  find_path(ONEDNN_INCLUDE_DIR dnnl.h REQUIRED)
  find_library(ONEDNN_LIBRARY dnnl REQUIRED)
  add_library(lockstep_onednn INTERFACE IMPORTED)
  target_include_directories(lockstep_onednn INTERFACE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(lockstep_onednn INTERFACE ${ONEDNN_LIBRARY})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
