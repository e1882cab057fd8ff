millrace_library(bench DEPS millrace_base $<TARGET_NAME_IF_EXISTS:millrace_engine> millrace_text)
