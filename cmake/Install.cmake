# What `cmake --install`, CPack and the wheel take. The binary and the library each hold all the GPU's kernels, so they
# are components with packages of their own.

if(SKBUILD)
  install(TARGETS millrace DESTINATION millrace/bin COMPONENT wheel)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS millrace COMPONENT runtime)
install(FILES LICENSE README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC COMPONENT runtime)
install(DIRECTORY docs examples TYPE DOC COMPONENT runtime)

# The binary prints its own completion scripts.
function(millrace_install_completion shell path)
  get_filename_component(folder ${path} DIRECTORY)
  get_filename_component(name ${path} NAME)
  set(script ${PROJECT_BINARY_DIR}/completion.${shell})
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:millrace>\" completion ${shell} OUTPUT_FILE \"${script}\"
                COMMAND_ERROR_IS_FATAL ANY)" COMPONENT runtime)
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name} COMPONENT runtime)
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  millrace_install_completion(bash bash-completion/completions/millrace)
  millrace_install_completion(zsh zsh/vendor-completions/_millrace)
  millrace_install_completion(fish fish/vendor_completions.d/millrace.fish)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/millrace)
write_basic_package_version_file(millrace-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS libmillrace EXPORT millrace COMPONENT dev INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/millrace TYPE INCLUDE COMPONENT dev)
install(EXPORT millrace FILE millrace-config.cmake NAMESPACE millrace:: DESTINATION ${package_folder} COMPONENT dev)
install(FILES ${PROJECT_BINARY_DIR}/millrace-config-version.cmake DESTINATION ${package_folder} COMPONENT dev)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/libmillrace-dev RENAME copyright COMPONENT dev)

set(platform ${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The Millrace project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Big jobs on small open models, on one GPU or a CPU")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME millrace-${platform})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/CPackGenerator.cmake)
set(CPACK_STRIP_FILES ON)

set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_ARCHIVE_RUNTIME_FILE_NAME millrace-${platform})
set(CPACK_ARCHIVE_DEV_FILE_NAME libmillrace-dev-${platform})

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4 | libcurl3-gnutls, ca-certificates")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME millrace)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The millrace command: batch jobs and the OpenAI API.")
set(CPACK_DEBIAN_DEV_PACKAGE_NAME libmillrace-dev)
set(CPACK_DEBIAN_DEV_DESCRIPTION "The C++ library, its header and its CMake package.")
include(CPack)
