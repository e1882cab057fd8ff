millrace_test(settings DEPS millrace_settings)
