millrace_library(bridge DEPS millrace_ask)
