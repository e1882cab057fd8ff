millrace_library(formats HOT DEPS millrace_weights)
