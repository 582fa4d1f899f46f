set(on_any_gpu "Gpu*:Cudnn.*:FarRows.*:*Twins*:*EachBackEnd*")

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  # jobs/gpu-check.sh runs this one; those that CTest runs here need no GPU.
  add_executable(gpu_tests attention_test.cpp delta_rule_test.cpp fused_products_test.cpp
    kernels_test.cpp)
  target_link_libraries(gpu_tests PRIVATE device_tests)
  add_executable(cudnn_graph_tests cudnn_graphs_test.cpp)
  target_link_libraries(cudnn_graph_tests PRIVATE lockstep_kernels lockstep_gpu_kernels
    nlohmann_json::nlohmann_json GTest::gmock_main)
  lockstep_test_settings(gpu_tests cudnn_graph_tests)

  # cuDNN answers without a GPU, but not without a driver's library.
  lockstep_test(cuda.cudnn-graphs env LD_PRELOAD=${CUDA_cuda_driver_LIBRARY}
    $<TARGET_FILE:cudnn_graph_tests>)
  lockstep_test(cuda.compiled ${CMAKE_CURRENT_SOURCE_DIR}/compiled.sh ${LOCKSTEP_PTX_FOLDER}
    ${PROJECT_BINARY_DIR}/kernels.txt)
  lockstep_test(cuda.kernel-report ${CMAKE_CURRENT_SOURCE_DIR}/kernel-report.sh ${CUDAToolkit_BIN_DIR})
  lockstep_test(cuda.no-driver ${CMAKE_CURRENT_SOURCE_DIR}/no-driver.sh $<TARGET_FILE:lockstep>
    ${PROJECT_SOURCE_DIR}/tests/fixtures)
  return()
endif()

lockstep_test(gpu-check.runner ${CMAKE_CURRENT_SOURCE_DIR}/check-runner.sh)
lockstep_test(gpu-check.parts ${CMAKE_CURRENT_SOURCE_DIR}/check-parts.sh ${PROJECT_BINARY_DIR})

find_package(Boost 1.74 CONFIG QUIET COMPONENTS context)
if(NOT TARGET lockstep_nvidia_headers OR NOT TARGET Boost::context)
  message(STATUS "Without Boost.Context and the headers of CUDA and NCCL, the tests on a simulated "
    "GPU are left out")
  return()
endif()

# The CUDA build's own sources, and doubles for what they call. Objects come before libraries in a
# link, so these take the place of the CPU's back ends.
set(root ${PROJECT_SOURCE_DIR})
add_library(simulated_gpu OBJECT
  ${root}/model/core/cuda/device_link.cpp ${root}/model/kernels/cuda/cublas.cpp
  ${root}/model/kernels/cuda/cuda.cpp ${root}/parallel/comm/collectives_cuda.cpp
  simulated/cublas.cpp simulated/cudnn.cpp simulated/device.cpp simulated/gpus.cpp
  simulated/memory.cpp simulated/nccl.cpp simulated/streams.cpp simulated/warps.cpp)
lockstep_settings(simulated_gpu)
set_target_properties(simulated_gpu PROPERTIES UNITY_BUILD OFF)
target_link_libraries(simulated_gpu PUBLIC lockstep_gpu_kernels lockstep_app lockstep_nvidia_headers
  Boost::context PRIVATE Kokkos::kokkos)

function(simulate target architecture)
  if(NOT TARGET built_for_${architecture})
    add_library(built_for_${architecture} OBJECT ${root}/model/core/cuda/gpus.cpp)
    lockstep_settings(built_for_${architecture})
    target_compile_definitions(built_for_${architecture} PRIVATE
      LOCKSTEP_CUDA_ARCHITECTURE=${architecture})
    target_link_libraries(built_for_${architecture} PRIVATE lockstep_nvidia_headers fmt::fmt)
  endif()
  target_link_libraries(${target} PRIVATE simulated_gpu built_for_${architecture})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_executable(gpu_tests attention_test.cpp delta_rule_test.cpp fused_products_test.cpp
  kernels_test.cpp simulated_attention_test.cpp simulation_test.cpp)
target_link_libraries(gpu_tests PRIVATE device_tests)
simulate(gpu_tests 90)
foreach(architecture 70 90)
  add_executable(simulated_sm_${architecture} $<TARGET_OBJECTS:lockstep>)
  simulate(simulated_sm_${architecture} ${architecture})
endforeach()

add_executable(gpu_program_tests commands_test.cpp self_test_commands_test.cpp libraries_test.cpp)
target_link_libraries(gpu_program_tests PRIVATE lockstep_test_support GTest::gtest_main)
target_compile_definitions(gpu_program_tests PRIVATE
  LOCKSTEP_PLANTED_FAULTS="$<TARGET_FILE:planted_faults>"
  LOCKSTEP_SIMULATED_PROGRAM="$<TARGET_FILE:simulated_sm_90>"
  LOCKSTEP_SIMULATED_VOLTA_PROGRAM="$<TARGET_FILE:simulated_sm_70>")
add_dependencies(gpu_program_tests lockstep planted_faults simulated_sm_70 simulated_sm_90)
lockstep_test_settings(gpu_tests gpu_program_tests)

set(simulated $<TARGET_FILE:gpu_tests> --gtest_brief=1)
lockstep_test(simulated-gpu.kernels ${simulated} --gtest_filter=${on_any_gpu}:Optimizer*:Simulated*)
# The kernels have had teams of two threads above; their barriers would slow the rest.
set(simulated env OMP_THREAD_LIMIT=1 ${simulated})
lockstep_test(simulated-gpu.reference ${simulated} --gtest_filter=*Reference*tuned:ReferenceHead.*)
lockstep_test(simulated-gpu.families ${simulated}
  --gtest_filter=*FamilyReference.*:TiersInFp16.*:TiersWithLora.*:TiersOfHeldTerms.*:TiersWithLargeGradients.*:MixedBlocks.*-*Portable*:*SixSteps*)
lockstep_test(simulated-gpu.post-training ${MPIEXEC_EXECUTABLE} -n 2 ${simulated}
  --gtest_filter=*/PostTrainingLayouts.*/dpo_bf16:*/PostTrainingLayouts.*/on_policy:*/PostTrainingLayouts.*/grpo_clipped:*Prefix*/gemma3)
lockstep_test(simulated-gpu.row-ranks ${MPIEXEC_EXECUTABLE} -n 3 ${simulated}
  --gtest_filter=RowRanks.*Narrow*:*RowRanksOfFamily*/qwen3_5:*RowRanksOfFamily*/gpt_oss:*RowRanksOfFamily*/phi3small:*RowRanksOfFamily*/bert)
lockstep_test(simulated-gpu.self-test ${simulated} --gtest_filter=SelfTest*)
lockstep_test(simulated-gpu.tiers ${simulated}
  --gtest_filter=*Tiers.EveryCombination*/untied_bf16:*TiersOfState*muon:*TiersOfState*qlora)
lockstep_test(simulated-gpu.nccl ${MPIEXEC_EXECUTABLE} -n 4 ${simulated}
  --gtest_filter=*Invariance.Delayed*/aligned_bf16:*Invariance.Delayed*/tied_fp32:FourRanksSelfTest.*:*WithExperts*/olmoe:SimulatedNetwork.*:TiersOfHeldTerms.Of*:FamilyLayoutsGenerating.*:*FamilyLayouts*/bert_lora)
lockstep_test(simulated-gpu.shared env SIMULATED_GPUS=0:90:132 ${MPIEXEC_EXECUTABLE} -n 2 ${simulated}
  --gtest_filter=*Tiers.EveryStage*/aligned_bf16:Resumes.*Bf16:InvarianceControl.*:SimulatedWave.*:RowRanks.*Narrow*)
lockstep_test(simulated-gpu.commands $<TARGET_FILE:gpu_program_tests>)
