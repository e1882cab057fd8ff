millrace_library(catalogue DEPS millrace_base)

# Each data file becomes a string literal, NAME.inc, so that the binary needs no file beside it.
file(GLOB data_files CONFIGURE_DEPENDS *.json)
foreach(data_file ${data_files})
  get_filename_component(name ${data_file} NAME_WE)
  file(READ ${data_file} text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"json(@text@)json\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${data_file})
endforeach()
target_include_directories(millrace_catalogue PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
