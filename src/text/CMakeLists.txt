millrace_library(text HOT DEPS millrace_base deps::pcre2-8)
