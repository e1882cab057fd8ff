# libmillrace.so holds the whole engine and the CUDA runtime, and exports only what include/millrace declares.
add_library(libmillrace SHARED llm.cpp)
add_library(millrace::millrace ALIAS libmillrace)
millrace_optimize(libmillrace OFF)
target_include_directories(libmillrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(libmillrace INTERFACE cxx_std_17)
target_link_libraries(libmillrace PRIVATE millrace_ask)
target_link_options(libmillrace PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(libmillrace PROPERTIES
  OUTPUT_NAME millrace
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  EXPORT_NAME millrace
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
