millrace_test(job DEPS millrace_job)
