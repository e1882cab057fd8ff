# One library for each folder of src/, one test program for each folder of tests/.
# Except in the dev preset a target is compiled as one unit, so file-local names must be unique within a target.

# Adds every folder directly under `parent` that has a CMakeLists.txt.
function(millrace_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# Code that runs for every token or weight is HOT. The rest gains nothing from more than -O1, which compiles
# much faster. Under the sanitizers both drop a level for the same reason.
function(millrace_optimize target hot)
  if(CMAKE_BUILD_TYPE STREQUAL "Debug")
    return()
  endif()
  set(level 1)
  if(hot)
    set(level 2)
  endif()
  if(MILLRACE_SANITIZE)
    math(EXPR level "${level} - 1")
  endif()
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O${level}>)
endfunction()

# millrace_library(NAME [HOT] [SOURCES files...] [DEPS targets...]) makes millrace_NAME, by default from every
# source in the current folder and below it.
function(millrace_library name)
  cmake_parse_arguments(arg "HOT" "" "SOURCES;DEPS" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS *.cpp *.cu)
  endif()
  add_library(millrace_${name} STATIC ${arg_SOURCES})
  target_include_directories(millrace_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(millrace_${name} PUBLIC deps_headers ${arg_DEPS})
  millrace_optimize(millrace_${name} ${arg_HOT})
endfunction()

# millrace_test(NAME [HOT] [SOURCES files...] [DEPS targets...]) makes the GoogleTest program NAME_test.
function(millrace_test name)
  cmake_parse_arguments(arg "HOT" "" "SOURCES;DEPS" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_DEPS} millrace_test_support GTest::gtest_main)
  if(arg_HOT)
    target_compile_options(${name}_test PRIVATE -O1)
  endif()
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
