add_executable(grammar_probe grammar_probe.cpp)
target_link_libraries(grammar_probe PRIVATE millrace_grammar)
millrace_optimize(grammar_probe OFF)
target_include_directories(grammar_probe PRIVATE ${PROJECT_SOURCE_DIR}/tests)
