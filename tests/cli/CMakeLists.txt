millrace_test(cli DEPS millrace_cli)
