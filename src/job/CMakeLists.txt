millrace_library(job DEPS millrace_openai deps::xxhash deps::z deps::zstd)
