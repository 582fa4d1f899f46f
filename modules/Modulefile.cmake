# Generates and installs the modulefile.

string(REPLACE ":" ";" loaded_modules "$ENV{LOADEDMODULES}")
list(FILTER loaded_modules EXCLUDE REGEX "^lockstep(/|$)")
set(LOCKSTEP_MODULES "${loaded_modules}" CACHE STRING
  "The modules that Lockstep's own loads; at first, those loaded when CMake ran")

# Makes one word of Tcl from any text.
function(lockstep_tcl_word result text)
  string(REGEX REPLACE "([][\\\\$\"{}; \t])" "\\\\\\1" word "${text}")
  set(${result} "${word}" PARENT_SCOPE)
endfunction()

function(lockstep_install_modulefile)
  set(folders bin data man)
  set(places BINDIR DATADIR MANDIR)
  foreach(folder place IN ZIP_LISTS folders places)
    file(RELATIVE_PATH path "${CMAKE_INSTALL_FULL_DATADIR}/modulefiles/lockstep"
      "${CMAKE_INSTALL_FULL_${place}}")
    lockstep_tcl_word(modulefile_to_${folder} "${path}")
  endforeach()
  set(modulefile_needs "")
  foreach(module IN LISTS LOCKSTEP_MODULES)
    lockstep_tcl_word(word "${module}")
    string(APPEND modulefile_needs " ${word}")
  endforeach()
  string(STRIP "${modulefile_needs}" modulefile_needs)

  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/modulefile.in modulefile @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/modulefile
    DESTINATION ${CMAKE_INSTALL_DATADIR}/modulefiles/lockstep
    RENAME ${PROJECT_VERSION}-${LOCKSTEP_DEVICE})
endfunction()
