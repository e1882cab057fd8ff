millrace_library(model DEPS millrace_backend millrace_formats deps::pcre2-8)
# It runs for every row, and Eigen needs inlining.
set_source_files_properties(pooled_head.cpp PROPERTIES COMPILE_OPTIONS -O2)
