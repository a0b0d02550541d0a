#include "source/daqiri/daqiri_queue.hpp"
#include "support.hpp"

namespace headrace {
namespace {

std::size_t held_of(DaqiriDriver::Engine engine, const std::vector<std::size_t>& regions) {
  DaqiriDriver::Queue queue{};
  for (const std::size_t buffers : regions) queue.segments.push_back({.buffers = buffers});
  return DaqiriOptions{.setup = {.engine = engine}}.buffers_to_hold(queue);
}

TEST(DaqiriBuffers, LeaveDpdkItsRingAndMore) {
  EXPECT_EQ(held_of(DaqiriDriver::Engine::dpdk, {65536}), 28672);
  EXPECT_EQ(held_of(DaqiriDriver::Engine::dpdk, {65536, 12288}), 2048);
  EXPECT_EQ(held_of(DaqiriDriver::Engine::dpdk, {4096}), 8192);  // DAQIRI makes it 24,576.
}

TEST(DaqiriBuffers, AreHalfOfTheRingThatIbverbsMakes) {
  EXPECT_EQ(held_of(DaqiriDriver::Engine::ibverbs, {65536, 65536}), 16384);
  EXPECT_EQ(held_of(DaqiriDriver::Engine::ibverbs, {4000, 65536}), 1024);
  EXPECT_EQ(held_of(DaqiriDriver::Engine::ibverbs, {60000}), 16384);
}

}  // namespace
}  // namespace headrace
