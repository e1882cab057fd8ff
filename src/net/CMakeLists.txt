millrace_library(net DEPS millrace_base)
