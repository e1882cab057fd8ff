millrace_test(plan HOT DEPS millrace_plan)
