millrace_library(io DEPS millrace_base deps::archive deps::xxhash)
