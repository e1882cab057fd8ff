millrace_test(quantize DEPS millrace_quantize)
