millrace_test(bench DEPS millrace_bench)
