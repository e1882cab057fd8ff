millrace_test(serve DEPS millrace_serve)
