millrace_library(table DEPS millrace_io deps::expat)
