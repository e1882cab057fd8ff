millrace_library(engine HOT DEPS millrace_scheduler millrace_model millrace_grammar millrace_hub
                 $<TARGET_NAME_IF_EXISTS:millrace_backend_cpu> millrace_backend_cuda)
