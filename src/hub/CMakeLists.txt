millrace_library(hub DEPS millrace_io millrace_net deps::crypto)
