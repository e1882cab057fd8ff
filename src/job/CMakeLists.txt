millrace_library(job HOT DEPS millrace_ask millrace_table deps::yaml)
