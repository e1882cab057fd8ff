millrace_test(conformance DEPS millrace_backend_reference millrace_backend_cpu millrace_backend_cuda)
# Only these loop over large data.
set_source_files_properties(matrix.cpp device.cpp sampling_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

millrace_add_subdirectories(${CMAKE_CURRENT_SOURCE_DIR})
