# Planning is plain host code, built and tested with or without nvcc.
file(GLOB_RECURSE planning CONFIGURE_DEPENDS *_plan.cpp)

if(NOT MILLRACE_CUDA)
  millrace_library(backend_cuda HOT SOURCES absent.cpp ${planning} DEPS millrace_backend)
  return()
endif()

# Compiled for sm_90 without the "a", Hopper's kernels are empty (hopper.cuh), and an H100 would still launch them.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if("${architectures}" STREQUAL "native")
  set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
endif()
if(";${architectures};" MATCHES ";(90|90-real|90-virtual|all|all-major);")
  message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES is '${CMAKE_CUDA_ARCHITECTURES}', which compiles for sm_90, and "
                      "Hopper's kernels need sm_90a. Name 90a-real in its place, or leave the variable unset.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
millrace_library(backend_cuda HOT SOURCES ${sources} DEPS millrace_backend CUDA::cudart_static)
target_compile_options(millrace_backend_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -Xfatbin=-compress-all>)
# The kernels are tuned to Hopper's registers. On older cards, attention with heads of 256 spills one.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL "90a-real")
  target_compile_options(millrace_backend_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills>)
endif()
