millrace_test(base DEPS millrace_base)
