millrace_library(model DEPS millrace_backend millrace_formats deps::pcre2-8)
