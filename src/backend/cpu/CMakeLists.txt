file(GLOB sources CONFIGURE_DEPENDS *.cpp)
millrace_library(backend_cpu HOT SOURCES ${sources} DEPS millrace_backend_host)

# Compiles kernels/ once more, in the namespace cpu::NAME. The instruction set is chosen by Highway's target pragmas
# and not by -m flags, so inline functions that other files share are never compiled for it.
function(millrace_kernel_set name)
  file(GLOB sources CONFIGURE_DEPENDS kernels/*.cpp)
  add_library(millrace_kernels_${name} OBJECT ${sources})
  target_link_libraries(millrace_kernels_${name} PRIVATE millrace_backend)
  target_compile_definitions(millrace_kernels_${name} PRIVATE MILLRACE_KERNEL_SET=${name} ${ARGN})
  millrace_optimize(millrace_kernels_${name} ON)
  target_sources(millrace_backend_cpu PRIVATE $<TARGET_OBJECTS:millrace_kernels_${name}>)
endfunction()

millrace_kernel_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  millrace_kernel_set(avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
  millrace_kernel_set(avx512 HWY_BASELINE_TARGETS=HWY_AVX3)
  millrace_kernel_set(avx512_vnni HWY_BASELINE_TARGETS=HWY_AVX3_DL)
endif()
