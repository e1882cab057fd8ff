millrace_test(text DEPS millrace_text)
