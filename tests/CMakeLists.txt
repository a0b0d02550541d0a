find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(headrace_tests ${test_sources})
target_link_libraries(headrace_tests PRIVATE headrace_internal ucx GTest::gtest_main GTest::gmock)
add_test(NAME unit COMMAND headrace_tests)
