# Third-party headers and static C archives. docs/dependencies.md says what each is for.

set(MILLRACE_DEPS_PREFIX "" CACHE PATH "A prefix that already holds the packages of cmake/packages.txt")

set(prefix ${MILLRACE_DEPS_PREFIX})
if(NOT prefix)
  set(prefix ${PROJECT_SOURCE_DIR}/.deps)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/packages.txt)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/packages.txt packages)
  # Only its header is used. Fetching it where the system lacks one lets `pip install` do without root.
  find_file(curl_header curl/curl.h NO_CACHE)
  if(NOT curl_header)
    string(APPEND packages "libcurl=8.23.0\n")
  endif()
  file(WRITE ${PROJECT_BINARY_DIR}/packages.txt "${packages}")
  execute_process(
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/fetch-packages ${PROJECT_BINARY_DIR}/packages.txt ${prefix}
    COMMAND_ERROR_IS_FATAL ANY)
endif()

find_package(Threads REQUIRED)

add_library(deps_headers INTERFACE)
target_include_directories(deps_headers SYSTEM INTERFACE ${prefix}/include ${prefix}/include/eigen3)
target_link_libraries(deps_headers INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

foreach(name archive bz2 crypto expat lzma pcre2-8 xxhash yaml z zstd)
  find_library(archive_${name} lib${name}.a HINTS ${prefix}/lib REQUIRED)
  add_library(deps::${name} STATIC IMPORTED)
  set_target_properties(deps::${name} PROPERTIES IMPORTED_LOCATION ${archive_${name}})
endforeach()
target_link_libraries(deps::archive INTERFACE deps::bz2 deps::crypto deps::lzma deps::z deps::zstd)
# libarchive's zip writer names its other writers, one of which needs libxml2. They are never called.
target_link_options(deps::archive INTERFACE LINKER:--gc-sections)
