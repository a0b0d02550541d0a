enable_language(C)

foreach(release v0_1)
  add_executable(compat_${release} ${release}/program.cpp)
  target_link_libraries(compat_${release} PRIVATE headrace::headrace Threads::Threads)

  # The plugin sees only the copy of stage.h beside it, as one that was built at the time did.
  add_library(compat_${release}_plugin MODULE ${release}/plugin.c)
  target_compile_options(compat_${release}_plugin PRIVATE -Wall -Wextra)
  set_target_properties(compat_${release}_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

  set_target_properties(compat_${release} compat_${release}_plugin PROPERTIES UNITY_BUILD OFF)
endforeach()
