millrace_library(learn HOT DEPS millrace_base)
