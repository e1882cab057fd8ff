millrace_library(grammar HOT DEPS millrace_text)
