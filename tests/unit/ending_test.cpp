// Tests what a subscriber is told when a relay or a publisher fails.
#include <fstream>

#include "delivery_rig.hpp"
#include "headrace/pipeline.hpp"

namespace headrace::test {
namespace {

class Ending : public Delivery {};
INSTANTIATE_TEST_SUITE_P(Routes, Ending,
                         testing::Values(Route{"in_place", MemoryKind::host, true},
                                         Route{"tcp", MemoryKind::host, false, "tcp"}),
                         testing::PrintToStringParamName());

TEST_P(Ending, AFailingStageIsThrownAfterTheFramesBeforeIt) {
  const std::filesystem::path file =
      testing::TempDir() + "headrace-ending-" + std::to_string(getpid()) + ".yaml";
  std::ofstream(file) << "source: {type: generator, frames: 100}\n"
                         "frame: {shape: [256, 256], dtype: uint16}\n"
                         "layout: {preset: dqri}\n"
                         "compute: {device: cpu, batch: 1}\n"
                         "stages: [{type: plugin, name: mine}]\n"
                         "output: {listen: '127.0.0.1:0', wait_for: 1, pool: 32MiB}\n";
  const headrace_stage stage{.abi = HEADRACE_STAGE_ABI,
                             .flags = HEADRACE_STAGE_CPU | HEADRACE_STAGE_READS_ONLY,
                             .process = [](void*, const headrace_batch* batch) -> const char* {
                               return batch->frames[0]->id == 5 ? "the model is gone" : nullptr;
                             }};
  Pipeline pipeline(file, {.stages = {{"mine", stage}}});
  std::filesystem::remove(file);
  Subscriber subscriber(pipeline.address(), on_route({}));
  std::vector<std::uint64_t> ids;
  auto reading = std::async(std::launch::async, [&] {
    while (const auto batch = subscriber.next(kDeadline)) ids.push_back(batch->frames()[0].id);
  });
  expect_error([&] { return pipeline.run(); }, "the model is gone");
  expect_error([&] { reading.get(); }, "the model is gone");
  EXPECT_THAT(ids, testing::ElementsAre(0, 1, 2, 3, 4));
  EXPECT_TRUE(subscriber.relay_ended(0));
  EXPECT_FALSE(subscriber.ended());
  EXPECT_THAT(subscriber.relay_failure(), testing::HasSubstr("the model is gone"));
}

TEST_P(Ending, AnExceptionThatDestroysAPublisherIsToldAndIsNoEnd) {
  std::optional<Subscriber> subscriber;
  expect_error(
      [&] {
        Publisher host("127.0.0.1:0", {.pool_bytes = 8 * kMiB, .log = log()});
        subscriber.emplace(host.address(), on_route({}));
        eventually([&] { return subscriber->stream().has_value(); });
        throw Error("the instrument broke");
      },
      "instrument");
  if (!subscriber) FAIL();
  EXPECT_TRUE(is_logged("failed: an exception destroyed the publisher; reconnecting"));
  EXPECT_EQ(subscriber->relay_failure(), "an exception destroyed the publisher");
  EXPECT_FALSE(subscriber->relay_ended(0));
}

TEST_P(Ending, AnInvitedSubscriberThrowsThePublishersReason) {
  const Variable loopback("UCX_NET_DEVICES", "lo");
  Publisher host({.pool_bytes = 8 * kMiB, .log = log()});
  Subscriber subscriber(host.invite(), on_route({}));
  ASSERT_TRUE(eventually([&] { return subscriber.stream().has_value(); }));
  host.abandon_with("no beam");
  expect_error([&] { return subscriber.next(kDeadline); }, "it failed: no beam");
}

}  // namespace
}  // namespace headrace::test
