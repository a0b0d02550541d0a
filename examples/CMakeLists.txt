foreach(name consumer producer)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE headrace::client)
endforeach()

# A plugin needs the headers alone.
add_library(common_mode MODULE common_mode.cu)
target_include_directories(common_mode PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(common_mode PROPERTIES UNITY_BUILD OFF LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT HEADRACE_CUDA)
  set_source_files_properties(common_mode.cu PROPERTIES LANGUAGE CXX)
endif()
