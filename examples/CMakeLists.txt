add_executable(example_consumer consumer.cpp)
target_link_libraries(example_consumer PRIVATE headrace::headrace)
