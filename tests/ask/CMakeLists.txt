millrace_test(ask DEPS millrace_ask)
