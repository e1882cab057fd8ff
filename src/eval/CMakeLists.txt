millrace_library(eval DEPS millrace_job millrace_bench)
