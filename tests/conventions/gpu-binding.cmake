# Checks that no script, message or page fences the tasks of a node off from each other's GPUs, as
# Slurm's cgroups do for these options: cmake -DROOT=<source folder> -P gpu-binding.cmake
cmake_minimum_required(VERSION 3.20)

# With a value, an option is advice or use. Its bare name may stand in a warning against it.
set(fencing "--(gpus-per-task|ntasks-per-gpu)(=| [0-9N])|--tres-(per-task|bind)[= ]gres"
  "--gpu-bind[= ](verbose,)?(closest|single|per_task|map_gpu|mask_gpu)")
list(JOIN fencing "|" fencing)

set(patterns ${ROOT}/README.md)
foreach(folder app docs io jobs model modules offload parallel)
  foreach(ending cpp hpp md sh sbatch py yaml man in)
    list(APPEND patterns ${ROOT}/${folder}/*.${ending})
  endforeach()
endforeach()
file(GLOB_RECURSE files ${patterns})

set(faults "")
set(gpu_scripts 0)
foreach(path ${files})
  file(READ ${path} text)
  # A message may go on in the next string literal, and a sentence on the next line.
  string(REGEX REPLACE "\"\n *\"" "" text "${text}")
  string(REPLACE "\n" " " text "${text}")
  if(text MATCHES "${fencing}")
    string(APPEND faults "\n  ${path}: ${CMAKE_MATCH_0}")
  endif()
  if(path MATCHES "\\.sbatch$" AND text MATCHES "#SBATCH (--gpus|--gres|-G)")
    math(EXPR gpu_scripts "${gpu_scripts} + 1")
    string(REGEX MATCH "#SBATCH --gpus-per-node=([0-9]+) " found "${text}")
    if(NOT found OR NOT text MATCHES "#SBATCH --ntasks-per-node=${CMAKE_MATCH_1} ")
      string(APPEND faults "\n  ${path}: expected --gpus-per-node, and as many --ntasks-per-node")
    endif()
  endif()
endforeach()

if(gpu_scripts EQUAL 0)
  message(FATAL_ERROR "No batch script under ${ROOT} asks for GPUs")
endif()
if(faults)
  message(FATAL_ERROR "Bindings under which NCCL fails:${faults}")
endif()
