find_package(GTest CONFIG REQUIRED)

lockstep_library(lockstep_test_support
  SOURCES support/background.cpp support/files.cpp support/program.cpp
  PUBLIC lockstep_io GTest::gmock)
# Debian's Oniguruma has a regcomp of its own, which GoogleTest must not get. nvcc would move
# -Wl options behind the libraries.
target_link_options(lockstep_test_support INTERFACE --for-linker=--push-state
  --for-linker=--no-as-needed --for-linker=-lc --for-linker=--pop-state)
# Not definitions: the compiler launcher of a CUDA Kokkos drops quotes from command lines.
file(GENERATE OUTPUT paths.hpp CONTENT "#pragma once
#define LOCKSTEP_FIXTURES \"${CMAKE_CURRENT_SOURCE_DIR}/fixtures\"
#define LOCKSTEP_PROGRAM \"$<TARGET_FILE:lockstep>\"
#define LOCKSTEP_MPIEXEC \"${MPIEXEC_EXECUTABLE}\"
")
target_include_directories(lockstep_test_support PUBLIC ${PROJECT_BINARY_DIR})

function(lockstep_test_settings)
  set(batch 32)
  if(LOCKSTEP_DEV)
    set(batch 6)
  endif()
  foreach(target ${ARGN})
    lockstep_settings(${target})
    # Optimising the tests themselves would double the time of a build.
    target_compile_options(${target} PRIVATE -O0)
    # Most of the time to compile or lint a test goes into its headers, so tests share them.
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE BATCH UNITY_BUILD_BATCH_SIZE ${batch}
      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
endfunction()

function(lockstep_test name)
  add_test(NAME ${name} COMMAND bash -c ". \"$0\" && exec \"$@\""
    ${PROJECT_SOURCE_DIR}/modules/local-mpi.sh ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

# Tests of io/ need no MPI, so the sanitizer builds run those of the parsers too.
if(LOCKSTEP_DEVICE STREQUAL "cpu")
  file(GLOB_RECURSE io_sources CONFIGURE_DEPENDS io/*_test.cpp)
  if(LOCKSTEP_SANITIZE)
    list(FILTER io_sources INCLUDE REGEX "/io/(jinja|tokenizer|chat|weights)/[^/]*$")
  endif()
  add_executable(io_tests ${io_sources})
  target_link_libraries(io_tests PRIVATE lockstep_test_support GTest::gtest_main)
  lockstep_test_settings(io_tests)
  lockstep_test(io $<TARGET_FILE:io_tests> --gtest_brief=1)
  add_subdirectory(fuzz)
endif()

# Tests that never touch device memory from the host, and so run on every back end.
add_library(device_tests OBJECT
  support/baseline.cpp support/families.cpp support/runtime.cpp support/session.cpp
  invariance/experts_test.cpp invariance/families_test.cpp
  invariance/held_terms_test.cpp invariance/layouts_test.cpp
  invariance/post_training_test.cpp invariance/row_ranks_test.cpp invariance/sampler_test.cpp
  invariance/shared_prefixes_test.cpp
  invariance/resumes_test.cpp invariance/state_test.cpp invariance/tiers_test.cpp
  model/exact_kernels_test.cpp model/kernel_twins_test.cpp model/mixed_blocks_test.cpp
  model/self_test_calls_test.cpp model/self_test_test.cpp model/sequence_twins_test.cpp
  reference/families_test.cpp reference/reference_test.cpp)
target_link_libraries(device_tests PUBLIC lockstep_test_support lockstep_app)
lockstep_test_settings(lockstep_test_support device_tests)

add_subdirectory(gpu)
if(LOCKSTEP_DEVICE STREQUAL "cuda")
  return()
endif()

# Tests that run inside an MPI process, and tests that start the program.
set(app_library_sources
  app/adapter/adapter_files_test.cpp app/options/options_test.cpp
  app/planning/batch_counts_test.cpp app/recipe/recorded_recipe_test.cpp app/rewards/rewards_test.cpp
  app/commands/help_test.cpp app/training/step_lines_test.cpp app/watch/bottleneck_test.cpp)
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS offload/*_test.cpp parallel/*_test.cpp)
add_executable(library_tests
  ${app_library_sources} model/config_test.cpp model/cpu_products_test.cpp model/narrow_state_test.cpp
  model/numbers_test.cpp model/post_training_test.cpp
  model/objective_test.cpp model/traffic_test.cpp invariance/data_test.cpp
  invariance/token_batches_test.cpp
  ${library_sources})
target_link_libraries(library_tests PRIVATE device_tests lockstep_traffic)

file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  app/*_test.cpp)
list(REMOVE_ITEM program_sources ${app_library_sources})
add_executable(program_tests
  invariance/kills_test.cpp invariance/post_training_resumes_test.cpp invariance/threads_test.cpp
  ${program_sources})
target_link_libraries(program_tests PRIVATE lockstep_test_support GTest::gtest_main)
add_executable(with_plain_io support/with_plain_io.cpp)
add_library(planted_faults MODULE support/planted_faults.cpp)
target_link_libraries(planted_faults PRIVATE MPI::MPI_CXX)
target_compile_definitions(program_tests PRIVATE LOCKSTEP_PLAIN_IO="$<TARGET_FILE:with_plain_io>"
  LOCKSTEP_PLANTED_FAULTS="$<TARGET_FILE:planted_faults>")
add_dependencies(program_tests lockstep with_plain_io planted_faults)

# For cluster/slurm.sh.
add_library(late_start MODULE cluster/late_start.cpp)
target_link_libraries(late_start PRIVATE ${CMAKE_DL_LIBS})

lockstep_test_settings(library_tests program_tests with_plain_io planted_faults late_start)

set(library $<TARGET_FILE:library_tests> --gtest_brief=1)
set(invariance "*Invariance*")
set(reference "*Reference*")
set(four_ranks "FourRanks*")
set(families "*FamilyLayouts*")
set(post_training "*PostTraining*")
set(row_ranks "RowRanks.*:*/RowRanksOfFamily.*")
set(tiers "*Tiers*")
set(resumes "Resumes.*")
set(checkpoints "Resume.*:Damaged*:Stops.*:Interruptions.*:Saving*:Epochs.*:*NarrowResume.*:ChangedInputs.*:Earlier*")
set(faults "Faults.*:Verify.*:Watch.*")

lockstep_test(unit ${library}
  --gtest_filter=-${invariance}:${tiers}:${resumes}:${reference}:${four_ranks}:${families}:${row_ranks}:*/PostTrainingLayouts.*)
lockstep_test(reference ${library} --gtest_filter=${reference})
# The same kernels as a processor without AVX-512 runs them.
lockstep_test(avx2 env ONEDNN_MAX_CPU_ISA=AVX2 ${MPIEXEC_EXECUTABLE} -n 2 ${library}
  --gtest_filter=*Twins*:*EachBackEnd*:*Products*:*Reference*tuned:*Invariance.Delayed*)
lockstep_test(parallel ${MPIEXEC_EXECUTABLE} -n 4 ${library} --gtest_filter=${four_ranks})
foreach(ranks RANGE 1 7)
  lockstep_test(invariance.ranks-${ranks}
    ${MPIEXEC_EXECUTABLE} -n ${ranks} ${library} --gtest_filter=${invariance})
endforeach()
foreach(ranks RANGE 1 4)
  lockstep_test(invariance.tiers-${ranks}
    ${MPIEXEC_EXECUTABLE} -n ${ranks} ${library} --gtest_filter=${tiers}-${four_ranks})
endforeach()
lockstep_test(invariance.families ${MPIEXEC_EXECUTABLE} -n 3 ${library} --gtest_filter=${families})
lockstep_test(invariance.row-ranks ${MPIEXEC_EXECUTABLE} -n 5 ${library} --gtest_filter=${row_ranks})
lockstep_test(invariance.post-training
  ${MPIEXEC_EXECUTABLE} -n 3 ${library} --gtest_filter=*/PostTrainingLayouts.*)
lockstep_test(invariance.post-training-runs $<TARGET_FILE:program_tests> --gtest_filter=${post_training})
lockstep_test(invariance.threads $<TARGET_FILE:program_tests> --gtest_filter=*/Threads.*)
lockstep_test(invariance.resumes ${MPIEXEC_EXECUTABLE} -n 4 ${library} --gtest_filter=${resumes})
lockstep_test(invariance.kills $<TARGET_FILE:program_tests> --gtest_filter=Kills.*)
lockstep_test(invariance.many-ranks $<TARGET_FILE:program_tests> --gtest_filter=ManyRanks.*)
lockstep_test(checkpoints $<TARGET_FILE:program_tests> --gtest_filter=${checkpoints})
lockstep_test(faults $<TARGET_FILE:program_tests> --gtest_filter=${faults})
lockstep_test(commands $<TARGET_FILE:program_tests>
  --gtest_filter=-*/Threads.*:Kills.*:ManyRanks.*:${checkpoints}:${faults}:${post_training})
foreach(convention back-ends gpu-binding includes private-names)
  lockstep_test(conventions.${convention} ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/conventions/${convention}.cmake)
endforeach()

# What `tests/run.sh --quick` runs.
set_tests_properties(io unit reference commands invariance.ranks-3 invariance.families
  invariance.resumes conventions.back-ends conventions.gpu-binding conventions.includes
  conventions.private-names
  PROPERTIES LABELS quick)
