// The public subscriber against a real publisher, over UCX within this process.
#include "headrace/subscriber.hpp"

#include <gmock/gmock.h>

#include <thread>

#include "stream_gate.hpp"
#include "support.hpp"
#include "transport/channel.hpp"
#include "transport/publisher.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kFrameBytes = 1000;
constexpr Duration kDeadline = 60s;

static_assert(!std::is_copy_constructible_v<Batch> && std::is_nothrow_move_constructible_v<Batch>);

template <typename Condition>
bool eventually(Condition condition) {
  for (const Time deadline = now() + kDeadline; now() < deadline;
       std::this_thread::sleep_for(1ms)) {
    if (condition()) return true;
  }
  return false;
}

class Subscribing : public testing::Test {
 protected:
  Subscriber subscribe(std::size_t capacity, MemoryKind memory = MemoryKind::host) {
    Subscriber subscriber(publisher_->address().text(),
                          {.capacity = capacity, .memory = memory, .log = [](std::string_view) {}});
    EXPECT_TRUE(eventually([&] { return publisher_->consumers() == 1; }));
    return subscriber;
  }

  /// A batch in which each frame's bytes equal its id.
  void publish(std::uint64_t frames) {
    auto lease = publisher_->pool().borrow(frames, kFrameBytes);
    if (!lease) FAIL() << "the pool is empty";
    auto batch = std::make_shared<FrameBatch>(FrameBatch{std::move(*lease), {}, {}});
    for (std::uint64_t i = 0; i < frames; ++i, ++next_id_) {
      std::fill_n(batch->memory.data() + i * kFrameBytes, kFrameBytes,
                  static_cast<std::byte>(next_id_));
      batch->frames.push_back({next_id_, 2, Time(5s), kFrameBytes, {}, {{10, 20}}});
      batch->lost_before.push_back(0);
    }
    publisher_->publish(batch);
  }

  static Batch next(Subscriber& subscriber) {
    auto batch = subscriber.next(kDeadline);
    if (!batch) throw Error("no batch came");
    return std::move(*batch);
  }

  GroupCounts counts() { return publisher_->ledger()[kDefaultGroup]; }

  void finish() {
    publisher_->end(0);
    ASSERT_TRUE(eventually([&] { return publisher_->done(); }));
    publisher_->join();
    EXPECT_EQ(counts().total(), next_id_);
    EXPECT_EQ(publisher_->pool().free_bytes(), publisher_->pool().buffer().size());
  }

  Publisher& publisher() { return *publisher_; }

 private:
  std::unique_ptr<Publisher> publisher_ =
      Publisher::listen({.listen = Address::parse("127.0.0.1:0"),
                         .stream = {DType::uint16, {20, 25}, {}, {}},
                         .when_full = WhenFull::wait,
                         .close_timeout = kDeadline,
                         .pool_bytes = 1000 * kFrameBytes});
  std::uint64_t next_id_ = 0;
};

TEST_F(Subscribing, ABatchCarriesItsFramesAndWhatIsKnownOfThem) {
  Subscriber subscriber = subscribe(8);
  EXPECT_FALSE(subscriber.next(1ms));
  EXPECT_FALSE(subscriber.ended());
  publish(3);
  Batch batch = next(subscriber);
  ASSERT_EQ(batch.size(), 3);
  EXPECT_EQ(batch.stream().shape, (std::vector<std::uint64_t>{20, 25}));
  EXPECT_EQ(batch.frames()[2], (FrameInfo{2, 2, Time(5s), kFrameBytes, {}, {{10, 20}}}));
  EXPECT_EQ(batch.frame(2)[kFrameBytes - 1], std::byte{2});
  EXPECT_THROW(static_cast<void>(batch.frame(3)), Error);
  EXPECT_NE(batch.relay_id(), 0);
  batch.release();
  EXPECT_EQ(batch.size(), 0);
  EXPECT_THROW(static_cast<void>(batch.data()), Error);
  finish();
  EXPECT_FALSE(subscriber.next());
  EXPECT_TRUE(subscriber.ended());
  EXPECT_EQ(counts().delivered, 3);
}

TEST_F(Subscribing, HeldBatchesStayIntactWhileOthersFlowPastThem) {
  constexpr std::uint64_t kCapacity = 12;
  test::Random random(1);
  Subscriber subscriber = subscribe(kCapacity);
  for (int i = 0; i < 100; ++i) publish(5);
  std::vector<Batch> held;
  for (std::uint64_t expected = 0, holding = 0; expected < 500;) {
    held.push_back(next(subscriber));
    ASSERT_EQ(held.back().frames().front().id, expected);
    expected += held.back().size();
    ASSERT_LE(holding += held.back().size(), kCapacity);
    while (holding == kCapacity || (!held.empty() && random.chance(0.4))) {
      std::swap(held[random.between<std::size_t>(0, held.size() - 1)], held.back());
      const Batch& batch = held.back();
      for (std::size_t i = 0; i < batch.size(); ++i) {
        const auto id = static_cast<std::byte>(batch.frames()[i].id);
        ASSERT_EQ(std::count(batch.frame(i), batch.frame(i) + kFrameBytes, id), kFrameBytes);
      }
      holding -= batch.size();
      held.pop_back();
    }
  }
  held.clear();
  finish();
  EXPECT_EQ(counts().delivered, 500);
}

TEST_F(Subscribing, ABatchOutlivesItsSubscriberButIsNotConfirmed) {
  std::optional<Subscriber> subscriber = subscribe(8);
  publish(1);
  publish(2);
  next(*subscriber).release();
  const Batch batch = next(*subscriber);
  subscriber.reset();
  EXPECT_EQ(*batch.frame(1), std::byte{2});
  finish();
  EXPECT_EQ(counts().delivered, 1);
  EXPECT_EQ(counts().unconfirmed, 2);
}

TEST_F(Subscribing, ABatchGoesBackOnlyAfterItsStreamsWork) {
  if (const std::string why = test::why_no_gpu(); !why.empty()) GTEST_SKIP() << why;
  Subscriber subscriber = subscribe(2, MemoryKind::device);
  publish(2);
  publish(2);
  Batch batch = next(subscriber);
  test::StreamGate gate;
  batch.release_after(gate.stream());
  EXPECT_FALSE(subscriber.next(100ms));
  EXPECT_EQ(counts().delivered, 0);
  gate.open();
  std::byte first{};
  gpu::copy_to_host(&first, next(subscriber).data(), 1);
  EXPECT_EQ(first, std::byte{2});
  finish();
}

/// A peer that says what it likes.
class Stranger {
 public:
  explicit Stranger(const Address& address) : context_(address), channel_(context_) {
    channel_.connect(address);
  }

  template <typename Reply>
  std::optional<Reply> ask(const protocol::Message& message) {
    channel_.send(message);
    std::optional<Reply> reply;
    eventually([&] {
      channel_.progress(now());
      for (const protocol::Message& heard : channel_.take_messages()) {
        if (const auto* wanted = std::get_if<Reply>(&heard)) reply = *wanted;
      }
      return reply || channel_.failure();
    });
    return reply;
  }

 private:
  ucx::Context context_;
  Channel channel_;
};

TEST_F(Subscribing, PeersAgreeOnTheHighestCommonVersionOrTheRelaySaysWhyNot) {
  const auto welcome =
      Stranger(publisher().address()).ask<protocol::Welcome>(protocol::Hello{1, 99, "g"});
  EXPECT_EQ(welcome.value_or(protocol::Welcome{}).version, protocol::kNewestVersion);
  const auto refusal =
      Stranger(publisher().address()).ask<protocol::Refusal>(protocol::Hello{98, 99, "g"});
  EXPECT_THAT(refusal.value_or(protocol::Refusal{}).reason,
              testing::HasSubstr("upgrade the older one"));
}

TEST_F(Subscribing, APeerThatBreaksTheProtocolIsCutOffAndDisturbsNobody) {
  Subscriber subscriber = subscribe(8);
  EXPECT_FALSE(
      Stranger(publisher().address()).ask<protocol::Path>(protocol::Grant{1, kFrameBytes}));
  EXPECT_FALSE(Stranger(publisher().address()).ask<protocol::Path>(protocol::Release{{1}}));
  publish(1);
  EXPECT_EQ(next(subscriber).size(), 1);
}

}  // namespace
}  // namespace headrace
