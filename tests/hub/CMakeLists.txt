millrace_test(hub DEPS millrace_hub)
