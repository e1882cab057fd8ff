millrace_library(openai DEPS millrace_engine)
