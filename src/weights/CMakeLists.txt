millrace_library(weights HOT DEPS millrace_base)
