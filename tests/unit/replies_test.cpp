// Tests what protocol version 2 added: meta and replies. It also tests waiting on a descriptor, and
// deciding on offers in `next`.
#include <poll.h>

#include "delivery_rig.hpp"
#include "memory/buffer.hpp"

namespace headrace::test {
namespace {

class Replies : public Delivery {
 protected:
  /// Replies with `bytes` that have the marks of the batch's first frame.
  static bool answer(const Batch& batch, std::uint64_t bytes, Duration timeout = kDeadline) {
    const Buffer buffer = Buffer::untouched(memory(), bytes);
    mark(buffer.data(), bytes, batch.frames().front().id, memory());
    return batch.try_reply({{buffer.data(), {DType::uint8, {bytes}}, memory()}}, R"({"a":1})", 0,
                           timeout);
  }

  std::future<Batch> request() {
    Slot slot = publisher().borrow({});
    std::future<Batch> reply = slot.expect_reply();
    publisher().publish(std::move(slot));
    return reply;
  }

  static Batch outcome(std::future<Batch> reply) {
    if (reply.wait_for(kDeadline) != std::future_status::ready)
      throw std::logic_error("no outcome");
    return reply.get();
  }

  static bool is_readable(const Wakeup& wakeup, Duration timeout) {
    pollfd watched{wakeup.fd(), POLLIN, 0};
    return poll(&watched, 1, static_cast<int>(timeout / 1ms)) == 1;
  }
};
INSTANTIATE_TEST_SUITE_P(Routes, Replies, every_route(), testing::PrintToStringParamName());

TEST_P(Replies, OfEverySizeArriveIntactAndInOrder) {
  open({.pool_bytes = 4 * kMiB}).expect_replies();
  Subscriber subscriber = subscribe();
  std::optional<Batch> kept;
  for (std::uint64_t id = 0; const std::uint64_t bytes :
                             {0UL, 1UL, 16384UL, 16385UL, 3 * kMiB, 3 * kMiB, 17 * kMiB + 1, 5UL}) {
    publish_bytes(10);
    ASSERT_TRUE(answer(next(subscriber), bytes));
    kept = publisher().next_reply(kDeadline);
    if (!kept) FAIL() << "no reply of " << bytes;
    EXPECT_EQ(kept->frames().front().id, id++);
    EXPECT_EQ(kept->size_bytes(), bytes);
    EXPECT_EQ(kept->memory(), memory());
    EXPECT_EQ(kept->meta(), R"({"a":1})");
    EXPECT_TRUE(is_intact(*kept)) << bytes;
  }
  finish();
  EXPECT_EQ(counts().delivered, 8);
  EXPECT_FALSE(publisher().next_reply(kDeadline));
}

TEST_P(Replies, ThatAreNotTakenStopTheConsumerAndNoneIsLost) {
  open({.pool_bytes = kMiB}).expect_replies();
  Subscriber subscriber = subscribe();
  publish_bytes(10);
  std::optional<Batch> batch = next(subscriber);
  std::size_t sent = 0;
  while (answer(*batch, 100'000, 300ms)) ASSERT_LT(++sent, 25);
  batch.reset();
  EXPECT_TRUE(is_logged("replies that wait for room"));
  EXPECT_TRUE(eventually([&] { return publisher().replies_held_up(); }));
  EXPECT_EQ(counts().delivered, 0);
  for (; sent > 0; --sent) {
    const auto reply = publisher().next_reply(kDeadline);
    ASSERT_TRUE(reply && is_intact(*reply));
  }
  finish();
  EXPECT_EQ(counts().delivered, 1);
}

TEST_P(Replies, ARequestGetsItsOwnReplyOrTheReasonForNone) {
  open({});
  expect_error([&] { return outcome(request()); }, "no consumer took it");
  std::optional<Subscriber> subscriber = subscribe();
  auto first = request();
  auto second = request();
  auto third = request();
  {
    const Batch one = next(*subscriber);
    ASSERT_TRUE(answer(next(*subscriber), 20));
    ASSERT_TRUE(answer(one, 10));
    ASSERT_TRUE(answer(one, 30));
  }
  EXPECT_EQ(outcome(std::move(second)).size_bytes(), 20);
  EXPECT_EQ(outcome(std::move(first)).size_bytes(), 10);
  next(*subscriber);
  expect_error([&] { return outcome(std::move(third)); }, "released it without replying");

  auto last = request();
  const Batch held = next(*subscriber);
  subscriber.reset();
  expect_error([&] { return outcome(std::move(last)); }, "left or was lost");
  expect_error([&] { return answer(held, 1); }, "has ended");
  expect_error([&] { return publisher().next_reply(0s); }, "expect_replies");
}

TEST_P(Replies, AreSentBeforeTheSubscriberCloses) {
  open({});
  std::optional<Subscriber> subscriber = subscribe();
  auto reply = request();
  ASSERT_TRUE(answer(next(*subscriber), 20 * kMiB));
  subscriber.reset();
  EXPECT_TRUE(is_intact(outcome(std::move(reply))));
}

TEST_P(Replies, MetaStaysWithItsFramesWhenASlotIsSplit) {
  open();
  Subscriber subscriber = subscribe({.capacity = 2});
  const std::vector<std::string> expected{"{}", "", R"({"n":2})", "{ }", "{ }", "{ }", ""};
  Slot each = publisher().borrow_frames(3);
  each.set_each_meta({expected.begin(), expected.begin() + 3});
  Slot shared = publisher().borrow_frames(3);
  shared.set_meta("{ }");
  for (const char* wrong : {"[]", "{", "3", " ", "{\"\xff\":1}"})
    expect_error<InputError>([&] { shared.set_meta(wrong); }, "JSON object");
  expect_error<InputError>([&] { shared.set_meta(std::string(65537, ' ')); }, "64 KiB");
  expect_error<InputError>([&] { shared.set_each_meta({"{}"}); }, "there are 3");
  publisher().publish(std::move(each));
  publisher().publish(std::move(shared));
  publisher().publish(publisher().borrow_frames(1));
  std::vector<std::string> found;
  while (found.size() < expected.size()) {
    const auto batch = subscriber.next(kDeadline);
    if (!batch) FAIL() << "no batch came";
    for (std::size_t i = 0; i < batch->size(); ++i) found.emplace_back(batch->meta(i));
  }
  EXPECT_EQ(found, expected);
}

TEST_P(Replies, AWakeupTellsOfBatchesAndReplies) {
  open({}).expect_replies();
  Subscriber subscriber = subscribe();
  const Wakeup wakeup;
  subscriber.wake(wakeup);
  // The news of the connection itself may come late, so one wake-up need not mean a batch.
  EXPECT_TRUE(eventually([&] {
    wakeup.clear();
    return !is_readable(wakeup, 10ms);
  }));
  publish_bytes(10);
  std::optional<Batch> batch;
  while (!batch) {
    ASSERT_TRUE(is_readable(wakeup, kDeadline));
    wakeup.clear();
    batch = subscriber.next(0s);
  }

  const Wakeup other;
  publisher().wake(other);
  ASSERT_TRUE(answer(*batch, 1));
  for (other.clear(); !publisher().next_reply(0s); other.clear())
    ASSERT_TRUE(is_readable(other, kDeadline));
}

TEST_P(Replies, OffersDecidedInNextMayShareOneBufferAndSurviveAnException) {
  open({});
  const auto buffer = std::make_shared<Buffer>(memory(), kMiB);
  bool thrown = false;
  SubscriberOptions options = on_route({.capacity_bytes = 8 * kMiB});
  options.accept = [&, caller = std::this_thread::get_id()](const Offer& offer) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    if (!std::exchange(thrown, true)) throw Error("not now");
    return offer.frames.front().id != 1;
  };
  options.allocate = [&](const Offer&) { return std::shared_ptr<void>(buffer, buffer->data()); };
  Subscriber subscriber({publisher().address()}, options, DecideInNext{});
  publisher().wait_for_consumers(1);
  for (int i = 0; i < 5; ++i) publish_bytes(kMiB);
  expect_error([&] { return subscriber.next(kDeadline); }, "not now");
  for (const std::uint64_t id : {0, 2, 3, 4}) {
    const Batch batch = next(subscriber);
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(batch.frames().front().id, id);
    EXPECT_EQ(batch.data(), buffer->data());
    EXPECT_TRUE(is_intact(batch));
  }
  finish();
  EXPECT_EQ(counts().declined, 1);
}

}  // namespace
}  // namespace headrace::test
