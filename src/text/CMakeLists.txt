find_package(Python3 3.8 REQUIRED COMPONENTS Interpreter)
set(tables ${CMAKE_CURRENT_BINARY_DIR}/unicode_tables.inc)
add_custom_command(
  OUTPUT ${tables}
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/unicode_tables.py ${tables}
  DEPENDS unicode_tables.py)

millrace_library(text HOT DEPS millrace_base deps::pcre2-8)
target_sources(millrace_text PRIVATE ${tables})
target_include_directories(millrace_text PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
