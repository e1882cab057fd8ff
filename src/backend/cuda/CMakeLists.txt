millrace_library(backend_cuda SOURCES absent.cpp DEPS millrace_backend)
