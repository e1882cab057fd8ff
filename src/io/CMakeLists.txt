millrace_library(io DEPS millrace_base deps::xxhash deps::z deps::zstd)
