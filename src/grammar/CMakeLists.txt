millrace_library(grammar HOT DEPS millrace_text deps::pcre2-8)
