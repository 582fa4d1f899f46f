# What 'cmake --install' copies. Nothing installed names its prefix, so it can be moved or packed.

if(NOT CMAKE_INSTALL_DOCDIR)
  set(CMAKE_INSTALL_DOCDIR share/doc/lockstep)
endif()
include(GNUInstallDirs)
set(data ${CMAKE_INSTALL_DATADIR})

# The program keeps to the libraries that it was linked with, wherever they are.
set_target_properties(lockstep PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep)
# An installation must outlive the checkout, so it cannot rely on an Arrow in there.
cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${ARROW_LIBRARY}" NORMALIZE arrow_is_in_checkout)
if(TARGET lockstep-parquet AND NOT arrow_is_in_checkout)
  set_target_properties(lockstep-parquet PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS lockstep-parquet)
endif()

# Beside the program in the build folder too, since the batch scripts look for all on PATH.
foreach(script requeue sweep)
  configure_file(jobs/slurm/${script}.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lockstep-${script}
    COPYONLY)
  install(PROGRAMS jobs/slurm/${script}.sh TYPE BIN RENAME lockstep-${script})
endforeach()
install(FILES jobs/slurm/cpu.sbatch jobs/slurm/one-node.sbatch jobs/slurm/multi-node.sbatch
  jobs/slurm/sweep.sbatch jobs/chatml.jinja DESTINATION ${data}/lockstep/jobs)
install(DIRECTORY jobs/recipes DESTINATION ${data}/lockstep/jobs OPTIONAL)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# Generated while installing, from the tables of the very program that is installed.
add_executable(write_manual modules/manual/write_manual.cpp)
lockstep_settings(write_manual)
target_compile_options(write_manual PRIVATE -O0)
target_link_libraries(write_manual PRIVATE lockstep_app Boost::headers)
set(manual ${PROJECT_BINARY_DIR}/manual)
set_target_properties(write_manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${manual})
add_dependencies(lockstep write_manual)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [==[$<TARGET_FILE:write_manual>]==]
  [==[${PROJECT_SOURCE_DIR}/modules/manual]==] [==[${manual}]==])")
install(FILES ${manual}/lockstep.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${manual}/lockstep DESTINATION ${data}/bash-completion/completions)
install(FILES ${manual}/_lockstep DESTINATION ${data}/zsh/site-functions)

include(${CMAKE_CURRENT_LIST_DIR}/Modulefile.cmake)
lockstep_install_modulefile()
