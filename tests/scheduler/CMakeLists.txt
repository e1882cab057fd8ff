millrace_test(scheduler HOT DEPS millrace_scheduler)
