foreach(name consumer producer)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE headrace::client)
endforeach()

# The C API's example and tests are strict C99, which is what its header promises.
enable_language(C)
function(add_c_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE headrace::client ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wshadow -Wstrict-prototypes -pedantic-errors)
  if(HEADRACE_SANITIZE)
    target_compile_options(${name} PRIVATE -fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all)
  endif()
  set_target_properties(${name} PROPERTIES
    C_STANDARD 99 C_EXTENSIONS OFF COMPILE_WARNING_AS_ERROR ON UNITY_BUILD OFF)
endfunction()
add_c_program(example_c_consumer consumer.c)
add_subdirectory(${PROJECT_SOURCE_DIR}/tests/c ${PROJECT_BINARY_DIR}/tests/c)

# A plugin needs the headers alone.
add_library(common_mode MODULE common_mode.cu)
target_include_directories(common_mode PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(common_mode PROPERTIES UNITY_BUILD OFF LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT HEADRACE_CUDA)
  set_source_files_properties(common_mode.cu PROPERTIES LANGUAGE CXX)
endif()
