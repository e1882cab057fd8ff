millrace_library(backend_host HOT DEPS millrace_backend)
