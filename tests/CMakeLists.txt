find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(headrace_tests ${test_sources})
target_link_libraries(headrace_tests PRIVATE headrace_internal ucx GTest::gtest GTest::gmock)
if(HEADRACE_CUDA)
  target_compile_definitions(headrace_tests PRIVATE HEADRACE_WITH_CUDA)
  target_link_libraries(headrace_tests PRIVATE CUDA::cudart_static)
endif()
compile_by_folder(headrace_tests)
# In two, for two cores.
list(FILTER test_sources INCLUDE REGEX "(admission|delivery|groups|messages)_test|peer")
set_source_files_properties(${test_sources} PROPERTIES UNITY_GROUP delivery)
add_test(NAME unit COMMAND headrace_tests)
