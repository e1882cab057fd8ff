add_library(millrace_backend INTERFACE)
target_link_libraries(millrace_backend INTERFACE millrace_base $<TARGET_NAME_IF_EXISTS:millrace_weights>)

millrace_add_subdirectories(${CMAKE_CURRENT_SOURCE_DIR})
