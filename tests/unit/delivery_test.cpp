// Tests frames of one shape, from a publisher to one subscriber.
#include "delivery_rig.hpp"
#include "stream_gate.hpp"

namespace headrace::test {
namespace {

static_assert(!std::is_copy_constructible_v<Batch> && std::is_nothrow_move_constructible_v<Batch>);

class Frames : public Delivery {};
INSTANTIATE_TEST_SUITE_P(Routes, Frames, every_route(), testing::PrintToStringParamName());

TEST_P(Frames, ABatchCarriesItsFramesAndWhatIsKnownOfThem) {
  open();
  Subscriber subscriber = subscribe();
  EXPECT_FALSE(subscriber.next(1ms));
  EXPECT_FALSE(subscriber.ended());
  const Time before = now();
  publish(3);
  Batch batch = next(subscriber);
  ASSERT_EQ(batch.size(), 3);
  EXPECT_EQ(batch.arrays(2).at(0).type, frame_type());
  EXPECT_EQ(batch.frames()[2].id, 2);
  EXPECT_GE(batch.frames()[2].received, before);
  EXPECT_EQ(batch.memory(), memory());
  expect_error([&] { return batch.frame(3); }, "no frame 3");
  EXPECT_NE(batch.relay_id(), 0);
  batch.release();
  EXPECT_EQ(batch.size(), 0);
  expect_error([&] { return batch.data(); }, "released");
  finish();
  EXPECT_FALSE(subscriber.next());
  EXPECT_TRUE(subscriber.ended());
  EXPECT_EQ(counts().delivered, 3);
}

TEST_P(Frames, TheReportTellsWhetherTheyAreReadInPlace) {
  open();
  Subscriber subscriber = subscribe();
  Slot slot = publisher().borrow_frames();
  std::byte* const ours = slot.data();
  mark(ours, kFrameBytes, 0, memory());
  publisher().publish(std::move(slot));
  const Batch batch = next(subscriber);
  mark(ours, kFrameBytes, 99, memory());
  EXPECT_EQ(is_marked(batch.arrays().at(0), 99), GetParam().in_place);
  EXPECT_EQ(subscriber.report().in_place, GetParam().in_place);
  if (memory() == MemoryKind::device) return;
  EXPECT_EQ(subscriber.report().path.zero_copy(), GetParam().in_place);
  EXPECT_EQ(subscriber.report().path.transport, GetParam().transports == nullptr ? "shm" : "tcp");
}

TEST_P(Frames, HeldBatchesStayIntactWhileOthersFlowPastThem) {
  constexpr std::uint64_t kCapacity = 12;
  open({.frame = frame_type(), .pool_bytes = 100 * kFrameBytes});
  Random random(1);
  Subscriber subscriber = subscribe({.capacity = kCapacity});
  EXPECT_EQ(subscriber.report().in_place, GetParam().in_place);
  const std::jthread producer([&] {
    for (int i = 0; i < 200; ++i) publish(5);
  });
  std::vector<Batch> held;
  for (std::uint64_t expected = 0, holding = 0; expected < 1000;) {
    held.push_back(next(subscriber));
    ASSERT_EQ(held.back().frames().front().id, expected);
    expected += held.back().size();
    ASSERT_LE(holding += held.back().size(), kCapacity);
    while (holding == kCapacity || (!held.empty() && random.chance(0.4))) {
      std::swap(held[random.between<std::size_t>(0, held.size() - 1)], held.back());
      ASSERT_TRUE(is_intact(held.back()));
      holding -= held.back().size();
      held.pop_back();
    }
  }
  held.clear();
  finish();
  EXPECT_EQ(counts().delivered, 1000);
}

TEST_P(Frames, ABatchOutlivesItsSubscriberAndNothingOverwritesIt) {
  open({.frame = frame_type(), .pool_bytes = 20 * kFrameBytes});
  std::optional<Subscriber> subscriber = subscribe({.capacity = 8});
  publish(1);
  publish(2);
  next(*subscriber).release();
  Batch batch = next(*subscriber);
  subscriber.reset();
  for (int i = 0; i < 100; ++i) publish(1);
  EXPECT_TRUE(is_intact(batch));
  EXPECT_TRUE(eventually([&] { return counts().no_consumer == 100; }));
  EXPECT_EQ(publisher().report().pool_quarantined, GetParam().in_place ? 2 * kFrameBytes : 0);
  batch.release();
  EXPECT_TRUE(eventually([&] { return publisher().report().pool_in_use == 0; }));
  finish();
  EXPECT_EQ(counts().delivered, 1);
  EXPECT_EQ(counts().unconfirmed, 2);
}

TEST_P(Frames, ABatchAndASlotOutliveTheirPublisher) {
  open({.frame = frame_type(), .close_timeout = 1ms});
  Subscriber subscriber = subscribe();
  publish(2);
  const Batch batch = next(subscriber);
  {
    const Slot slot = publisher().borrow_frames();
    open();
    mark(slot.data(), kFrameBytes, 7, memory());
  }
  EXPECT_FALSE(subscriber.next());
  EXPECT_TRUE(is_intact(batch));
}

TEST_P(Frames, BorrowingWaitsForASlowConsumerAndCloseHasADeadline) {
  open({.frame = frame_type(), .pool_bytes = 10 * kFrameBytes, .close_timeout = 1h});
  Subscriber subscriber = subscribe({.capacity = 2});
  std::uint64_t published = 0;
  for (; auto slot = publisher().try_borrow_frames(1, 200ms); ++published) {
    ASSERT_LE(published, 12);
    publisher().publish(std::move(*slot));
  }
  EXPECT_GE(published, 10);
  publisher().close(10ms);
  finish();
  EXPECT_EQ(counts().unconfirmed, 2);
  EXPECT_EQ(counts().no_credit, published - 2);
  expect_error([&] { return publisher().borrow_frames(); }, "closed");
}

TEST_P(Frames, DroppingNeverWaitsAndTheConsumerLearnsWhatItLost) {
  open({.frame = frame_type(), .pool_bytes = 120 * kFrameBytes, .when_full = WhenFull::drop});
  Subscriber subscriber = subscribe({.capacity = 4});
  publish(1);
  next(subscriber);
  for (int i = 0; i < 1000; ++i) publish(2);
  // Lag does not persist: the waiting frames have been dropped, so the next new frame gets through.
  EXPECT_TRUE(eventually([&] { return counts().no_credit >= 1996; }));
  const std::uint64_t dropped = counts().no_credit;
  auto ids = drain(subscriber);
  publish(1);
  finish();
  EXPECT_EQ(ids.get().back(), 2001);
  EXPECT_GE(counts().no_credit, dropped);
  EXPECT_EQ(subscriber.report().gaps, counts().no_credit);
  EXPECT_EQ(subscriber.report().frames + subscriber.report().gaps, 2002);
}

TEST_P(Frames, ABatchGoesBackOnlyAfterItsStreamsWork) {
  if (memory() == MemoryKind::host) GTEST_SKIP() << "it is for the GPU's routes";
  open();
  Subscriber subscriber = subscribe({.capacity = 2});
  publish(2);
  publish(2);
  Batch batch = next(subscriber);
  StreamGate gate;
  batch.release_after(gate.stream());
  EXPECT_FALSE(subscriber.next(100ms));
  EXPECT_EQ(counts().delivered, 0);
  gate.open();
  EXPECT_EQ(next(subscriber).frames().front().id, 2);
  finish();
}

TEST_P(Frames, ASlotLeavesOnlyAfterItsStreamsWorkAndKeepsItsTurn) {
  if (memory() == MemoryKind::host) GTEST_SKIP() << "it is for the GPU's routes";
  open();
  Subscriber subscriber = subscribe();
  Slot slot = publisher().borrow_frames();
  std::byte* const data = slot.data();
  StreamGate gate;
  publisher().publish_after(std::move(slot), gate.stream());
  set_next_id(1);
  publish(1);
  EXPECT_FALSE(subscriber.next(100ms));
  mark(data, kFrameBytes, 0, memory());
  gate.open();
  EXPECT_EQ(next(subscriber).frames().front().id, 0);
  EXPECT_EQ(next(subscriber).frames().front().id, 1);
  finish();
}

}  // namespace
}  // namespace headrace::test
