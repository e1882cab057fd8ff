millrace_library(bench DEPS millrace_engine)
