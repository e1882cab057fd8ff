millrace_library(serve DEPS millrace_job)
# Boost takes longer to compile than all the rest, so a change elsewhere should not bring it along.
set_source_files_properties(transport.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
