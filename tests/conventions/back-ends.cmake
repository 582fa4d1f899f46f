# Checks that a model's code cannot tell which back end runs it. What a back end needs of it stands
# in KernelNeeds: cmake -DROOT=<source folder> -P back-ends.cmake
cmake_minimum_required(VERSION 3.20)

set(signs "BackEnd|back_end[^.]|needs_of|shares_host_memory|Device::|(gpu|cpu|cuda|host)::"
  "(tuned|portable)_kernels|model/kernels/[a-z]+/|model/core/(cuda/|gpus|kokkos)|^# *if")
list(JOIN signs "|" signs)

file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/model/*.?pp)
list(FILTER sources EXCLUDE REGEX "^model/(core|kernels)/")
if(NOT sources)
  message(FATAL_ERROR "No sources under ${ROOT}/model")
endif()

set(faults "")
foreach(source ${sources})
  file(STRINGS ${ROOT}/${source} lines REGEX "${signs}")
  if(lines)
    string(APPEND faults "\n  ${source}: ${lines}")
  endif()
endforeach()

if(faults)
  message(FATAL_ERROR "Code that knows its back end:${faults}")
endif()
