millrace_library(test_support DEPS millrace_base GTest::gtest)
target_include_directories(millrace_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
