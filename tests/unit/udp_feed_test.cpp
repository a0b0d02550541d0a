#include "source/udp/udp_feed.hpp"

#include <algorithm>

#include "support.hpp"

namespace headrace {
namespace {

/// Plays threads that take numbered messages from one queue, in any interleaving.
class InterleavedReads {
 public:
  InterleavedReads(std::size_t threads, std::uint64_t seed)
      : random_(seed), order_(threads), in_hand_(threads) {}

  void step() {
    const auto thread = random_.between<std::size_t>(0, in_hand_.size() - 1);
    auto& messages = in_hand_[thread];
    if (!messages) {
      if (order_.begin_read(thread)) messages.emplace();
    } else if (random_.chance(0.8)) {
      messages->push_back({.size = taken_, .stamp = start_ + taken_ * 1ns});
      ++taken_;
    } else {
      end_read(thread);
    }
    if (random_.chance(0.2)) pop_some();
  }

  void finish() {
    for (std::size_t thread = 0; thread < in_hand_.size(); ++thread) end_read(thread);
    while (!order_.released(clock_).empty()) pop_some();
    EXPECT_TRUE(order_.empty());
    EXPECT_EQ(popped_, taken_);
    EXPECT_EQ(order_.popped_read(), last_of_read_.size() - 1);
  }

 private:
  void end_read(std::size_t thread) {
    const auto messages = std::exchange(in_hand_[thread], std::nullopt);
    if (!messages) return;
    const std::uint64_t read = order_.end_read(thread, *messages);
    if (!messages->empty())
      last_of_read_.push_back(std::max(last_of_read_.back(), messages->back().size + 1));
    EXPECT_EQ(read, last_of_read_.size() - 1);
  }

  void pop_some() {
    const auto released = order_.released(clock_);
    const auto count = random_.between<std::size_t>(0, released.size());
    for (const ReceivedMessage& message : released.first(count)) ASSERT_EQ(message.size, popped_++);
    order_.pop(count);
    EXPECT_LE(last_of_read_.at(order_.popped_read()), popped_) << "its memory would be freed early";
    EXPECT_TRUE(!order_.empty() || count > 0 || popped_ == taken_);
  }

  test::Random random_;
  ArrivalClock clock_;
  ArrivalOrder order_;
  Duration start_ = std::chrono::system_clock::now().time_since_epoch();
  std::vector<std::optional<std::vector<ReceivedMessage>>> in_hand_;
  // For each read, how many messages must be popped to include all that it and earlier ones took.
  std::vector<std::uint32_t> last_of_read_{0};
  std::uint32_t taken_ = 0;
  std::uint32_t popped_ = 0;
};

TEST(ArrivalOrder, RestoresTheQueueHoweverReadsInterleave) {
  for (std::uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    InterleavedReads reads(1 + seed % 6, seed);
    for (int step = 0; step < 2000; ++step) reads.step();
    reads.finish();
  }
}

TEST(ArrivalOrder, OneThreadKeepsTheQueuesOrderWhateverTheStamps) {
  ArrivalClock clock;
  ArrivalOrder order(1);
  ASSERT_TRUE(order.begin_read(0));
  order.end_read(0, {{{.size = 1, .stamp = 9s}, {.size = 2, .stamp = 8s}}});
  const auto released = order.released(clock);
  ASSERT_EQ(released.size(), 2);
  EXPECT_EQ(released[0].size, 1);
}

TEST(ArrivalOrder, ADelayedThreadStopsTheOthersAtALimit) {
  ArrivalClock clock;
  ArrivalOrder order(2);
  const std::vector<ReceivedMessage> messages(1024, {.stamp = 1s});
  ASSERT_TRUE(order.begin_read(0));
  std::size_t waiting = 0;
  for (; order.begin_read(1); waiting += messages.size()) {
    ASSERT_LT(waiting, 100'000);
    order.end_read(1, messages);
    ASSERT_TRUE(order.released(clock).empty());
  }
  order.end_read(0, {});
  EXPECT_EQ(order.released(clock).size(), waiting);
  EXPECT_TRUE(order.begin_read(1));
}

TEST(BlockStack, ReusesTheBlockFreedLastAndNoneThatIsHeld) {
  const std::size_t block = BlockStack::kBlockBytes;
  std::vector<std::byte> memory(4 * block + 100);
  BlockStack blocks(memory);
  const auto fill = [&](std::uint64_t mark) {
    const std::byte* const data = blocks.room(block).data();
    blocks.use(block);
    blocks.keep_until(mark);
    return static_cast<std::size_t>(data - memory.data()) / block;
  };
  EXPECT_EQ(fill(1), 0);
  EXPECT_EQ(fill(2), 1);
  EXPECT_EQ(fill(3), 2);
  EXPECT_EQ(blocks.free_until(0), 1);
  EXPECT_TRUE(blocks.nearly_full());
  EXPECT_EQ(blocks.free_until(2), 3);
  EXPECT_FALSE(blocks.nearly_full());
  EXPECT_EQ(fill(4), 1);
  EXPECT_EQ(fill(5), 0);
  EXPECT_EQ(fill(6), 3);
}

/// A feed on loopback, and one flow of datagrams whose sizes vary and whose bytes are their number.
class SharedSocket : public testing::Test {
 protected:
  void SetUp() override {
    if (!SocketStamping().works()) GTEST_SKIP() << "this kernel gives no times of arrival";
    feed_ = std::make_unique<UdpFeed>(Address::parse_range("127.0.0.1:0"),
                                      UdpFeed::Options{{.socket_buffer = 200 * kKiB},
                                                       std::make_shared<SocketWait>(1ms),
                                                       MemoryKind::host,
                                                       16 * kMiB,
                                                       3});
    feed_->open();
    const Address to = Address::parse(feed_->name());
    ASSERT_EQ(connect(sender_.get(), to.data(), to.size()), 0);
  }

  static std::vector<std::byte> datagram(std::uint64_t number) {
    return {number % 499 == 0 ? 20'000 : 1 + number % 251, static_cast<std::byte>(number)};
  }
  void send(std::size_t count) {
    for (; count > 0; --count) {
      const auto bytes = datagram(sent_++);
      ASSERT_EQ(::send(sender_.get(), bytes.data(), bytes.size(), 0), bytes.size());
    }
  }

  std::unique_ptr<UdpFeed> feed_;
  FileDescriptor sender_ = make_udp_socket(AF_INET);
  std::uint64_t sent_ = 0;
};

TEST_F(SharedSocket, OneFlowComesOutInOrder) {
  const Time deadline = now() + 60s;
  Time promised;
  for (std::uint64_t received = 0; received < 40'000;) {
    ASSERT_LT(now(), deadline);
    if (received == sent_) send(128);
    if (!feed_->has_room()) continue;
    Burst burst;
    ASSERT_TRUE(feed_->read(burst));
    for (const Datagram& got : burst.datagrams) {
      ASSERT_TRUE(std::ranges::equal(got.head, datagram(received))) << received;
      ASSERT_GE(got.time, std::exchange(promised, got.time));
      ++received;
    }
    if (burst.drained) {
      ASSERT_EQ(received, sent_);
    }
    feed_->ring().give_back(feed_->ring().head());
  }
}

TEST_F(SharedSocket, EveryPacketIsCountedOnceWhenNothingIsGivenBack) {
  const Time deadline = now() + 60s;
  PacketCounts counts;
  std::vector<Datagram> kept;
  for (int turn = 0, sheds = 0; now() < deadline; ++turn) {
    // Some of these are too many for the socket's buffer.
    if (sheds < 20) send(turn % 64 == 0 ? 1000 : 40);
    if (sheds == 20) feed_->stop();
    Burst burst;
    const bool has_room = sheds == 0 && turn < 500 && feed_->has_room();
    sheds += has_room ? 0 : 1;
    const bool more = has_room ? feed_->read(burst) : feed_->shed(burst);
    kept.insert(kept.end(), burst.datagrams.begin(), burst.datagrams.end());
    counts += burst.dropped;
    if (!more) break;
  }
  EXPECT_GT(counts.no_buffer, 0);
  EXPECT_GT(counts.lost_before_receive, 0);
  EXPECT_EQ(kept.size() + counts.no_buffer + counts.lost_before_receive, sent_);
  for (const Datagram& got : kept)
    ASSERT_EQ(std::ranges::count(got.head, got.head.front()), got.size);
}

}  // namespace
}  // namespace headrace
