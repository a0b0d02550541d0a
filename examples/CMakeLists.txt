foreach(name consumer producer)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE headrace::headrace)
endforeach()
