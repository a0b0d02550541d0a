// Tests sharing by id from a publisher whose ids do not rise by 1.
#include "delivery_rig.hpp"
#include "transport/batch/batch.hpp"
#include "transport/probe/client/probe_client.hpp"
#include "transport/publish/hub.hpp"

namespace headrace::test {
namespace {

class SteppingIds : public Delivery {
 protected:
  static constexpr std::uint32_t kShards = 4;
  using Shards = std::array<std::vector<std::uint64_t>, kShards>;

  /// Returns the ids that each shard gets of what `produce` publishes.
  Shards share(const std::function<void()>& produce) {
    open();
    std::vector<Subscriber> workers;
    std::vector<std::future<std::vector<std::uint64_t>>> readers;
    workers.reserve(kShards);
    readers.reserve(kShards);
    for (std::uint32_t index = 0; index < kShards; ++index) {
      workers.push_back(subscribe({.sharing = Sharing::by_id, .place = {index, kShards}}));
      readers.push_back(drain(workers.back()));
    }
    produce();
    finish();
    Shards shards;
    std::ranges::transform(readers, shards.begin(), [](auto& reader) { return reader.get(); });
    return shards;
  }

  void publish_ids(const std::vector<std::uint64_t>& ids) {
    for (const std::uint64_t id : ids) {
      set_next_id(id);
      publish(1);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Routes, SteppingIds, testing::Values(Route{"rendezvous"}),
                         testing::PrintToStringParamName());

TEST_P(SteppingIds, UndeclaredIdsRouteByThePlainRule) {
  EXPECT_EQ(share([&] { publish_ids({1, 5, 9, 15, 19, 20, 24, 30}); }),
            (Shards{{{20, 24}, {1, 5, 9}, {30}, {15, 19}}}));
  EXPECT_THAT(lines(), testing::Not(testing::HasSubstr("set_id_step")));
}

TEST_P(SteppingIds, UndeclaredIdsThatLeaveAShardIdleAreWarnedOfOnce) {
  std::vector<std::uint64_t> ids{0};
  while (ids.size() < 600) ids.push_back(ids.back() + 8);
  EXPECT_EQ(share([&] { publish_ids(ids); }).front(), ids);
  EXPECT_TRUE(is_logged("set_id_step"));
  EXPECT_EQ(lines().find("set_id_step"), lines().rfind("set_id_step"));
}

TEST_P(SteppingIds, ConsecutiveIdsAreNotWarnedOf) {
  EXPECT_EQ(share([&] {
              for (int i = 0; i < 600; ++i) publish(1);
            })
                .back()
                .size(),
            150);
  EXPECT_THAT(lines(), testing::Not(testing::HasSubstr("set_id_step")));
}

TEST_P(SteppingIds, GapsDoNotChangeTheShardsOfConsecutiveIds) {
  EXPECT_EQ(share([&] { publish_ids({5, 6, 8, 12, 16, 20, 1003}); }),
            (Shards{{{8, 12, 16, 20}, {5}, {6}, {1003}}}));
}

TEST_P(SteppingIds, UnevenStepsAreSpread) {
  std::vector<std::uint64_t> ids{0};
  while (ids.size() < 600) ids.push_back(ids.back() + (ids.size() % 2 == 0 ? 1500 : 1516));
  const auto produce = [&] {
    publisher().set_id_step(0);
    publish_ids(ids);
  };
  for (const auto& shard : share(produce))
    EXPECT_THAT(shard.size(), testing::AllOf(testing::Gt(120), testing::Lt(180)));
}

TEST_P(SteppingIds, ADeclaredStepNumbersTheFramesAndHoldsFromTheFirst) {
  const auto produce = [&] {
    publisher().set_id_step(8);
    publisher().set_next_id(24);
    for (const std::uint64_t first : {24U, 40U}) {
      Slot slot = publisher().borrow_frames(2);
      for (std::size_t i = 0; i < 2; ++i) mark(slot.frame(i), kFrameBytes, first + 8 * i, memory());
      EXPECT_EQ(publisher().publish(std::move(slot)), first);
    }
  };
  EXPECT_EQ(share(produce), (Shards{{{32}, {40}, {48}, {24}}}));
}

/// A stream as a relay serves it, with an origin that no publisher could declare.
class Origins : public SteppingIds {
 protected:
  Batch batch_of(const std::vector<std::uint64_t>& ids, std::vector<std::uint64_t> lost_before,
                 std::uint64_t step) {
    HubOptions options{
        .listen = Address::parse("127.0.0.1:0"),
        .stream = {.dtype = DType::uint16, .shape = frame_type().shape, .fields = {"bunch"}},
        .origin = {step, 4096, PartGrid{2, 1}, true, false, true},
        .batch_bytes = kFrameBytes,
        .close_timeout = {},
        .pool_bytes = kMiB};
    const std::unique_ptr<Hub> hub = Hub::open(std::move(options));
    Subscriber subscriber(hub->address().text(), on_route({}));
    EXPECT_TRUE(eventually([&] { return hub->consumers() == 1; }));
    FrameBatch frames{
        test::present(hub->pool().borrow(1, ids.size() * kFrameBytes)), {}, std::move(lost_before)};
    for (const std::uint64_t id : ids)
      frames.frames.push_back({.id = id, .size = kFrameBytes, .fields = {id}});
    hub->publish(std::make_shared<const FrameBatch>(std::move(frames)));
    return test::present(subscriber.next(kDeadline));
  }

  static protocol::Welcome probe(const Publisher& publisher) {
    return test::present(
        probe_relay(Address::parse(publisher.address()), "", {MemoryKind::host}).welcome);
  }
};
INSTANTIATE_TEST_SUITE_P(Routes, Origins, testing::Values(Route{"rendezvous"}),
                         testing::PrintToStringParamName());

TEST_P(Origins, GapsLieWhereTheIdsLeaveRoom) {
  using testing::ElementsAre;
  EXPECT_THAT(gaps_before_each(batch_of({0, 8, 32, 48}, {5, 5, 7, 8}, 8)), ElementsAre(0, 0, 2, 3));
  EXPECT_THAT(gaps_before_each(batch_of({0, 8, 32, 48}, {5, 5, 6, 6}, 8)), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(gaps_before_each(batch_of({0, 9, 40, 48}, {5, 5, 7, 7}, 0)), ElementsAre(0, 0, 2, 2));
}

TEST_P(Origins, AConnectedConsumerLearnsWhatStillHoldsFromTheFirstFrames) {
  const Identity identity(batch_of({8}, {0}, 8));
  open({.frame = ArrayType{DType::float32, frame_type().shape}});
  Subscriber subscriber = subscribe();
  Slot slot = publisher().borrow_frames(1);
  slot.set_identity(identity);
  publisher().publish(std::move(slot));
  const Batch batch = test::present(subscriber.next(kDeadline));
  const StreamOrigin expected{8, 4096, PartGrid{2, 1}, false, true, true};
  EXPECT_EQ(test::present(Batch::State::of(batch).connection->origin).json(), expected.json());
  const protocol::Welcome welcome = probe(publisher());
  EXPECT_EQ(welcome.origin, expected.json());
  EXPECT_THAT(welcome.stream.fields, testing::ElementsAre("bunch"));
}

TEST_P(Origins, ADeclarationIsInTheWelcomeFromTheStart) {
  Publisher publisher("127.0.0.1:0", {.frame = ArrayType{DType::float32, {3}}, .pool_bytes = kMiB},
                      {.like = Identity(batch_of({8}, {0}, 8))});
  publisher.set_id_step(16);
  EXPECT_FALSE(publisher.declare({.fields = {{"other"}}}));
  const protocol::Welcome welcome = probe(publisher);
  EXPECT_EQ(welcome.origin, (StreamOrigin{16, 4096, std::nullopt, false, true, true}).json());
  EXPECT_THAT(welcome.stream.fields, testing::ElementsAre("bunch"));
}

}  // namespace
}  // namespace headrace::test
