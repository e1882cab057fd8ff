millrace_test(weights DEPS millrace_weights)
