millrace_library(job DEPS millrace_openai millrace_table)
