// Tests groups of several consumers, and consumers of several relays.
#include <list>
#include <numeric>

#include "delivery_rig.hpp"

namespace headrace::test {
namespace {

using testing::ElementsAre;

class Groups : public Delivery {
 protected:
  void expect_refusal(const SubscriberOptions& options, const std::string& cause) {
    Subscriber subscriber(publisher().address(), on_route(options));
    expect_error([&] { return subscriber.next(kDeadline); }, cause);
    EXPECT_TRUE(is_logged(cause));
  }
};
INSTANTIATE_TEST_SUITE_P(Routes, Groups, every_route(), testing::PrintToStringParamName());

std::vector<std::uint64_t> up_to(std::size_t count) {
  std::vector<std::uint64_t> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

std::vector<std::uint64_t> merged(std::vector<std::uint64_t> ids,
                                  const std::vector<std::uint64_t>& more) {
  ids.insert(ids.end(), more.begin(), more.end());
  std::ranges::sort(ids);
  return ids;
}

TEST_P(Groups, EachGetsEveryFrameAndABusyMemberIsPassedOver) {
  open();
  Subscriber busy = subscribe({.group = "farm", .capacity = 3});
  Subscriber quick = subscribe({.group = "farm", .capacity = 3});
  Subscriber other = subscribe({.group = "archive"});
  auto quick_ids = drain(quick);
  auto other_ids = drain(other);
  for (int i = 0; i < 100; ++i) publish(3);
  EXPECT_TRUE(eventually([&] { return counts("farm").delivered == 297; }));
  auto busy_ids = drain(busy);
  finish();
  EXPECT_EQ(merged(busy_ids.get(), quick_ids.get()), up_to(300));
  EXPECT_EQ(other_ids.get(), up_to(300));
}

TEST_P(Groups, MembersComeAndLeaveInMidStreamAndNoFrameIsLost) {
  open({.frame = frame_type(), .pool_bytes = 200 * kFrameBytes});
  Subscriber steady = subscribe({.capacity = 8});
  auto steady_ids = drain(steady);
  std::vector<std::uint64_t> ids;
  {
    const std::jthread producer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(100us)) publish(3);
    });
    for (int i = 0; i < 3; ++i) {
      Subscriber newcomer = subscribe({.capacity = 8});
      auto newcomer_ids = drain(newcomer);
      EXPECT_TRUE(eventually([&] { return newcomer.report().frames > 10; }));
      newcomer.leave();
      ids = merged(ids, newcomer_ids.get());
    }
  }
  finish();
  EXPECT_EQ(merged(ids, steady_ids.get()), up_to(publisher().report().published));
  EXPECT_EQ(counts().lost(), 0);
}

TEST_P(Groups, NothingWaitsForAMemberThatHasLeftButStillHoldsABatch) {
  open({.frame = frame_type(), .pool_bytes = 10 * kFrameBytes});
  Subscriber leaver = subscribe({.capacity = 1});
  publish(1);
  Batch last = next(leaver);
  leaver.leave();
  EXPECT_FALSE(leaver.next());
  for (int i = 0; i < 30; ++i) publish(1);
  last.release();
  finish();
  EXPECT_EQ(counts().delivered, 1);
  EXPECT_EQ(counts().no_consumer, 30);
}

TEST_P(Groups, ByIdTheSameIdOfTwoRelaysMeetsAtOneWorker) {
  Publisher first = std::move(open());
  Publisher& second = open();
  std::vector<Subscriber> workers;
  workers.reserve(2);
  for (const std::uint32_t index : {0U, 1U}) {  // The third shard has no member.
    workers.emplace_back(std::vector{first.address(), second.address()},
                         on_route({.sharing = Sharing::by_id, .place = {index, 3, 2}}));
  }
  for (Publisher* relay : {&first, &second}) {
    ASSERT_TRUE(relay->wait_for_consumers(2, kDeadline));
    Slot slot = relay->borrow_frames(9);
    for (std::size_t i = 0; i < 9; ++i) mark(slot.frame(i), kFrameBytes, i, memory());
    relay->publish(std::move(slot));
  }
  const std::array<std::vector<std::uint64_t>, 2> expected{{{0, 1, 6, 7}, {2, 3, 8}}};
  for (std::size_t index = 0; index < 2; ++index) {
    std::array<std::vector<std::uint64_t>, 2> ids;
    for (int i = 0; i < 4; ++i) {
      const Batch batch = next(workers[index]);
      for (const FrameInfo& frame : batch.frames()) ids.at(batch.relay()).push_back(frame.id);
    }
    EXPECT_THAT(ids, testing::Each(expected.at(index)));
  }
  first.close();
  EXPECT_FALSE(workers[0].next(50ms) || workers[0].ended());
  finish();
  EXPECT_FALSE(workers[0].next());
  EXPECT_EQ(counts().no_consumer, 2);
  EXPECT_EQ(workers[0].report().relays.at(1).frames, 4);
}

TEST_P(Groups, AStandbyTakesOverAShardAndItsBacklog) {
  open();
  const SubscriberOptions options{.sharing = Sharing::by_id, .place = {1, 2}, .capacity = 1};
  Subscriber holder = subscribe(options);
  expect_refusal({}, "by id among 2 in runs of 1, not by credit");
  expect_refusal({.sharing = Sharing::by_id, .place = {0, 3}}, "not by id among 3");
  Subscriber standby = subscribe(options);
  Subscriber spare = subscribe(options);
  EXPECT_TRUE(is_logged("warning: standing by"));
  publish(6);
  Batch first = next(holder);
  EXPECT_FALSE(standby.next(50ms));
  holder.leave();
  EXPECT_FALSE(holder.next());
  first.release();
  auto ids = drain(standby);
  finish();
  EXPECT_THAT(ids.get(), ElementsAre(3, 5));
  EXPECT_FALSE(spare.next());
  EXPECT_TRUE(is_logged("took over"));
}

TEST_P(Groups, AMemberThatHoldsOneFrameOfEachSlotCannotStopAStreamThatDrops) {
  open({.frame = frame_type(), .pool_bytes = 512 * kFrameBytes, .when_full = WhenFull::drop});
  Subscriber stuck = subscribe({.sharing = Sharing::by_id, .place = {7, 8}, .capacity = 80});
  for (int i = 0; i < 200; ++i) {
    auto slot = publisher().try_borrow_frames(16, 20s);
    if (!slot) FAIL() << "slot " << i;
    for (std::size_t k = 0; k < 16; ++k) mark(slot->frame(k), kFrameBytes, 16UL * i + k, memory());
    publisher().publish(std::move(*slot));
  }
  // The consumer still gets its whole capacity if it waits for it.
  set_next_id(3200);
  const std::jthread producer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) publish(16);
  });
  std::list<Batch> gathered;
  while (gathered.size() < 80) gathered.push_back(next(stuck));
}

TEST_P(Groups, OneRelaysRefusalEndsTheOthersWithoutLoss) {
  Publisher guarded = std::move(open({.token = "sesame"}));
  open();
  Subscriber subscriber({publisher().address(), guarded.address()}, on_route({}));
  const auto read_all = [&] {
    for (;; publish(1)) subscriber.next(1ms);
  };
  expect_error(read_all, "has no token");
  EXPECT_FALSE(subscriber.ended());
  finish();
  EXPECT_EQ(counts().delivered, subscriber.report().frames);
  EXPECT_EQ(counts().unconfirmed, 0);
}

TEST_P(Groups, ALatestOnlyConsumerThatPollsFindsAFreshFrameEachTime) {
  open();
  Subscriber viewer = subscribe({.sharing = Sharing::latest_only});
  EXPECT_FALSE(viewer.next(0s));
  for (std::uint64_t round = 1; round <= 2; ++round) {
    for (int i = 0; i < 3; ++i, std::this_thread::sleep_for(50ms)) publish(1);
    EXPECT_TRUE(eventually([&] { return counts(kPreviewGroup).skipped == 2 * round; }));
    std::optional<Batch> batch;
    EXPECT_TRUE(eventually([&] { return (batch = viewer.next(0s)).has_value(); }));
    if (batch) {
      EXPECT_EQ(batch->frames().front().id, 3 * round - 1);
    }
  }
}

TEST_P(Groups, ALatestOnlyConsumerGetsTheNewestFrameAndSlowsNobody) {
  open({.frame = frame_type(), .pool_bytes = 40 * kFrameBytes, .close_timeout = 1h});
  Subscriber viewer = subscribe({.sharing = Sharing::latest_only, .capacity = 3});
  Subscriber steady = subscribe({.capacity = 10});
  auto ids = drain(steady);
  std::vector<Batch> held;
  for (std::uint64_t published = 500; published <= 1000; published += 500) {
    for (int i = 0; i < 100; ++i) publish(5);
    EXPECT_TRUE(eventually([&] { return counts().delivered == published; }));
    held.push_back(next(viewer));
    EXPECT_EQ(held.back().size(), 1);
    EXPECT_EQ(held.back().frames().front().id, published - 1);
  }
  publish(5);
  finish();  // This returns although the latest-only consumer releases nothing.
  EXPECT_EQ(ids.get(), up_to(1005));
  EXPECT_THAT(drain(viewer).get(), ElementsAre(1004));
  EXPECT_EQ(counts(kPreviewGroup).skipped, 1002);
  EXPECT_EQ(viewer.report().gaps, 0);
}

TEST_P(Groups, ALatestOnlyConsumerGetsTheLastFrameWhileAnEarlierOneIsBeingCopied) {
  // One frame is more than may be in flight, and its copy outlasts the closing of the stream.
  open({.frame = ArrayType{DType::uint8, {24 * kMiB}}, .pool_bytes = 96 * kMiB});
  Subscriber viewer = subscribe({.sharing = Sharing::latest_only, .capacity = 2});
  EXPECT_FALSE(viewer.next(50ms));  // This asks for a frame.
  publisher().publish(publisher().borrow_frames(1));
  std::this_thread::sleep_for(1ms);
  publisher().publish(publisher().borrow_frames(1));
  auto closed = std::async(std::launch::async, [&] { finish(); });
  std::vector<std::uint64_t> ids;
  while (const auto batch = viewer.next(kDeadline)) ids.push_back(batch->frames().front().id);
  closed.get();
  EXPECT_THAT(ids, testing::Contains(1));
}

TEST_P(Groups, TheFrameKeptForALatestOnlyConsumerYieldsToTheProducer) {
  open({.frame = frame_type(), .pool_bytes = 10 * kFrameBytes});
  const Subscriber viewer = subscribe({.sharing = Sharing::latest_only, .capacity = 1});
  publish(10);
  EXPECT_TRUE(publisher().try_borrow_frames(10, kDeadline));
}

TEST_P(Groups, EveryMemberHearsOfARestartAndOfTheEnd) {
  open();
  Subscriber even = subscribe({.sharing = Sharing::by_id, .place = {0, 2}});
  Subscriber odd = subscribe({.sharing = Sharing::by_id, .place = {1, 2}});
  publish(1);
  set_next_id(0);
  publish(1);
  EXPECT_EQ(next(even).frames().front().restarts, 0);
  EXPECT_EQ(next(even).frames().front().restarts, 1);
  finish();
  for (Subscriber* member : {&even, &odd}) {
    EXPECT_FALSE(member->next());
    EXPECT_EQ(member->report().restarts, 1);
  }
}

TEST_P(Groups, ACapacityBeyondThePoolsShareIsServedByCopyAndToldSo) {
  if (!GetParam().in_place) GTEST_SKIP() << "it is for the routes in place";
  open({.frame = frame_type(), .pool_bytes = 100 * kFrameBytes});
  std::optional<Subscriber> first = subscribe({.capacity = 40});
  EXPECT_TRUE(first->report().in_place);
  EXPECT_FALSE(subscribe({.capacity = 11}).report().in_place);
  EXPECT_TRUE(is_logged("raise output.pool"));
  expect_refusal({.capacity = 11, .require = Require::zero_copy}, "zero-copy is required");
  first.reset();
  EXPECT_TRUE(subscribe({.capacity = 50, .require = Require::zero_copy}).report().in_place);
}

}  // namespace
}  // namespace headrace::test
