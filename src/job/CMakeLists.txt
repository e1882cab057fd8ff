millrace_library(job DEPS millrace_ask millrace_table deps::yaml)
