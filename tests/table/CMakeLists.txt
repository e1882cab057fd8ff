millrace_test(table DEPS millrace_table)
