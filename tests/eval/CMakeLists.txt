millrace_test(eval DEPS millrace_eval)
