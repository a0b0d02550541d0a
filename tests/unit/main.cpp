#include <gmock/gmock.h>

#include "peer.hpp"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (!arguments.empty() && !arguments.front().starts_with('-')) {
    return headrace::test::run_peer(arguments);
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
