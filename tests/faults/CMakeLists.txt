# The program's own objects and libraries, with a fake GPU linked in the place of the CUDA back end.
add_executable(millrace_on_fake_gpu fake_gpu.cpp $<TARGET_OBJECTS:millrace>)
target_link_libraries(millrace_on_fake_gpu PRIVATE
  $<TARGET_GENEX_EVAL:millrace,$<TARGET_PROPERTY:millrace,LINK_LIBRARIES>> millrace_test_support)
# The back end is one unit, which is linked for its host code too. The first definition of a symbol is the one kept.
target_link_options(millrace_on_fake_gpu PRIVATE LINKER:--allow-multiple-definition)
