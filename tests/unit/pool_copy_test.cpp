// Tests consumers that copy batches out of the pool themselves.
#include <array>

#include "delivery_rig.hpp"
#include "transport/subscribe/pool_copier.hpp"

namespace headrace::test {
namespace {

class PoolCopies : public Delivery {};
INSTANTIATE_TEST_SUITE_P(Routes, PoolCopies,
                         testing::Values(Route{"host"}, Route{"pinned", MemoryKind::pinned}),
                         testing::PrintToStringParamName());

/// Keeps a subscriber's thread between hearing of a batch and copying it.
class Pause {
 public:
  [[nodiscard]] std::function<bool(const Offer&)> accept() {
    return [this](const Offer&) {
      reached_ = true;
      return eventually([&] { return over_.load(); });
    };
  }
  bool await() {
    return eventually([&] { return reached_.load(); });
  }
  void end() { over_ = true; }

 private:
  std::atomic<bool> reached_{false};
  std::atomic<bool> over_{false};
};

TEST_P(PoolCopies, ThePoolIsKeptUntilTheCopyIsMadeAndNoLonger) {
  open();
  Pause pause;
  Subscriber subscriber = subscribe({.accept = pause.accept()});
  EXPECT_EQ(subscriber.report().path.protocol, "copy from the pool");
  publish(2);
  EXPECT_TRUE(pause.await());
  EXPECT_EQ(publisher().report().pool_in_use, 2 * kFrameBytes);
  pause.end();
  Batch batch = next(subscriber);
  EXPECT_TRUE(eventually([&] { return publisher().report().pool_in_use == 0; }));
  EXPECT_EQ(counts().delivered, 0);
  batch.release();
  finish();
  EXPECT_EQ(counts().delivered, 2);
}

TEST_P(PoolCopies, WhatALostConsumerWasToCopyIsFreedAndNeverHandedOut) {
  open();
  Pause pause;
  Subscriber subscriber = subscribe({.accept = pause.accept()});
  publish(2);
  EXPECT_TRUE(pause.await());
  publisher().close(1ms);
  EXPECT_EQ(publisher().report().pool_in_use, 0);
  EXPECT_EQ(counts().unconfirmed, 2);
  pause.end();
  EXPECT_FALSE(subscriber.next(kDeadline));
  EXPECT_TRUE(subscriber.ended());
}

TEST(PoolCopier, ACopyCountsOnlyIfTheRelayStillKeptThePoolAfterIt) {
  const auto memory = std::make_shared<std::array<std::byte, 2>>();
  LivenessSocket relay;
  PoolCopier copier({memory, memory->data()}, {.size = 1}, MemoryKind::host, relay.name());
  const auto copy = [&](std::uint64_t sequence) {
    copier.start({sequence, {0, 1}, {memory, &memory->back()}, true});
    EXPECT_TRUE(copier.progress());
    return copier.take_completed();
  };
  EXPECT_THAT(copy(1), testing::ElementsAre(1));
  relay.revoke();  // The socket stays open, as it would in a forked child.
  EXPECT_THAT(copy(2), testing::IsEmpty());
}

TEST_P(PoolCopies, ADefaultCapacityDoesNotMakeBatchesLargerThanInTheFirstRelease) {
  open({.frame = ArrayType{DType::uint8, {1}}});
  Subscriber plain = subscribe();
  Subscriber keeping = subscribe({.group = "keeping", .keeps_batches = true});
  publisher().publish(publisher().borrow_frames(5000));
  for (const auto& [subscriber, frames] : {std::pair{&plain, 4096U}, {&keeping, 2048U}}) {
    const auto batch = subscriber->next(kDeadline);
    EXPECT_EQ(batch ? batch->size() : 0, frames);
  }
}

TEST_P(PoolCopies, ADeclinedBatchFreesThePoolToo) {
  open();
  Subscriber subscriber =
      subscribe({.accept = [](const Offer& offer) { return offer.frames.front().id > 0; }});
  publish(1);
  EXPECT_TRUE(eventually([&] { return counts().declined == 1; }));
  EXPECT_TRUE(eventually([&] { return publisher().report().pool_in_use == 0; }));
  publish(1);
  EXPECT_EQ(next(subscriber).frames().front().id, 1);
  finish();
}

TEST_P(PoolCopies, AMessageOfSeveralPiecesArrivesWholeAndInItsTurn) {
  open({.pool_bytes = 80 * kMiB});
  Subscriber subscriber = subscribe({.capacity_bytes = 18 * kMiB});
  auto ids = drain(subscriber);
  for (const std::uint64_t bytes : {std::uint64_t{5}, 17 * kMiB + 3, std::uint64_t{0}, kMiB})
    publish_bytes(bytes);
  finish();
  EXPECT_THAT(ids.get(), testing::ElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace headrace::test
