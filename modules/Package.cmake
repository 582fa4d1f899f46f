# 'cpack' makes an archive to unpack anywhere, and 'cpack -G DEB' a Debian package.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_NAME lockstep)
set(CPACK_PACKAGE_FILE_NAME
  lockstep-${PROJECT_VERSION}-${LOCKSTEP_DEVICE}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains language models, with the same bits on every layout")
set(CPACK_PACKAGE_DESCRIPTION
  "A trainer for MPI clusters that reads and writes Hugging Face folders and needs no Python.")
set(CPACK_PACKAGE_VENDOR Lockstep)
if(NOT CPACK_PACKAGE_CONTACT)
  set(CPACK_PACKAGE_CONTACT "Local build")
endif()
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)

set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Open MPI starts a helper from this package even for a single rank.
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION})
set(CPACK_VERBATIM_VARIABLES ON)
string(REGEX REPLACE "([][+.*?()^$|])" "\\\\\\1" source_pattern "${PROJECT_SOURCE_DIR}")
set(CPACK_SOURCE_IGNORE_FILES "/__pycache__/"
  "^${source_pattern}/(\\.git|\\.deps|\\.[a-z]+_cache|build|build-[^/]*|run)(/|$)")

include(CPack)
