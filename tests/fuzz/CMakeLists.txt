file(GLOB targets CONFIGURE_DEPENDS *_target.cpp)
set(shared target.cpp mutator.cpp tensor_checks.cpp ../engine/tiny_engine.cpp)
set(parsers millrace_serve millrace_eval millrace_plan millrace_report)

if(NOT MILLRACE_SANITIZE MATCHES "fuzzer")
  millrace_test(fuzz SOURCES ${shared} ${targets} findings_test.cpp seeded_test.cpp DEPS ${parsers})
  return()
endif()

# A program for each target: libFuzzer's cost for each input grows with all the code that is linked in.
millrace_library(fuzzing SOURCES ${shared} libfuzzer_main.cpp DEPS millrace_test_support ${parsers})
set_target_properties(millrace_fuzzing PROPERTIES UNITY_BUILD OFF)
target_compile_definitions(millrace_fuzzing PRIVATE MILLRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}/src")
# Coverage of the mutator would only slow it down.
set_source_files_properties(target.cpp mutator.cpp libfuzzer_main.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
# The kernels parse nothing, and take minutes to compile with the sanitizers.
foreach(kernels portable avx2 avx512 avx512_vnni)
  if(TARGET millrace_kernels_${kernels})
    target_compile_options(millrace_kernels_${kernels} PRIVATE -fno-sanitize=all)
  endif()
endforeach()
foreach(source ${targets})
  string(REGEX REPLACE ".*/(.*)_target.cpp" "fuzz_\\1" program ${source})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE millrace_fuzzing)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer -Wl,--wrap=mmap,--wrap=munmap)
endforeach()
