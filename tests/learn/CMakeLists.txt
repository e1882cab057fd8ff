millrace_test(learn HOT DEPS millrace_learn)
