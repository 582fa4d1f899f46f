# Has a CUDA build write kernels.txt, a table of its tuned kernels, and fail if one spills.

set(LOCKSTEP_SPILL_BYTES "" CACHE STRING "The local memory that a thread of a tuned kernel may use")

# The kernels are tuned with these tools. Others may spill a little, which costs only speed.
if(NOT LOCKSTEP_SPILL_BYTES STREQUAL "")
  set(allowed ${LOCKSTEP_SPILL_BYTES})
elseif(LOCKSTEP_CUDA_ARCHITECTURE EQUAL 90 AND CUDAToolkit_VERSION MATCHES "^13\\.0\\."
    AND Kokkos_VERSION VERSION_LESS 4)
  set(allowed 0)
else()
  set(allowed few)
endif()

get_target_property(kernel_sources lockstep_gpu_kernels SOURCES)
set(ptx_files "")
foreach(source ${kernel_sources})
  cmake_path(GET source STEM name)
  list(APPEND ptx_files ${LOCKSTEP_PTX_FOLDER}/${name}.ptx)
endforeach()
# The tests read all PTX in the folder, so that of a former source must go.
file(GLOB stale ${LOCKSTEP_PTX_FOLDER}/*.ptx)
list(REMOVE_ITEM stale ${ptx_files})
if(stale)
  file(REMOVE ${stale})
endif()

set(tools ${CMAKE_CURRENT_LIST_DIR}/kernel-report)
add_custom_command(OUTPUT ${LOCKSTEP_PTX_FOLDER}/reported BYPRODUCTS kernels.txt
  COMMAND ${tools}/report.sh kernels.txt ${allowed} ${CUDAToolkit_BIN_DIR}/ptxas ${ptx_files}
  COMMAND ${CMAKE_COMMAND} -E touch ${LOCKSTEP_PTX_FOLDER}/reported
  DEPENDS lockstep_gpu_kernels ${tools}/report.sh ${tools}/table.awk
  COMMENT "Writing the kernels' registers and spills to ${PROJECT_BINARY_DIR}/kernels.txt" VERBATIM)
add_custom_target(kernel_report ALL DEPENDS ${LOCKSTEP_PTX_FOLDER}/reported)
add_dependencies(lockstep kernel_report)
