cmake_minimum_required(VERSION 3.25)
project(millrace VERSION 0.2.0 LANGUAGES CXX)

option(MILLRACE_CUDA "Build the CUDA back end where nvcc is found" ON)
option(MILLRACE_TESTS "Build the tests" OFF)
set(MILLRACE_SANITIZE "" CACHE STRING "Sanitizers, as in address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/Unity.cmake)

millrace_add_subdirectories(src)

if(MILLRACE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  millrace_add_subdirectories(tests)
  millrace_add_subdirectories(benchmarks)
endif()

millrace_unite_targets(${PROJECT_SOURCE_DIR})

include(cmake/Install.cmake)
