millrace_test(engine DEPS millrace_engine)
