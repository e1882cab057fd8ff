millrace_library(scheduler HOT DEPS millrace_base)
