millrace_library(base HOT DEPS deps::xxhash)
set_source_files_properties(fmt_library.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
