millrace_library(table HOT DEPS millrace_io deps::expat)
