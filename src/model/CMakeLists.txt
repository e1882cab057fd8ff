millrace_library(model DEPS millrace_backend $<TARGET_NAME_IF_EXISTS:millrace_formats>)
