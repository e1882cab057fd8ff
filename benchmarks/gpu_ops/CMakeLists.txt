add_executable(gpu_ops gpu_ops.cpp)
target_link_libraries(gpu_ops PRIVATE millrace_backend_cuda millrace_weights)
millrace_optimize(gpu_ops OFF)
