#include "transport/tcp/data_connections.hpp"

#include <array>
#include <list>

#include "delivery_rig.hpp"
#include "memory/buffer.hpp"
#include "transport/tcp/data_socket.hpp"

namespace headrace::test {
namespace {

using testing::HasSubstr;

class OverTcp : public Delivery {
 protected:
  /// Sizes on both sides of the smallest transfer, of a piece, and of the largest transfer.
  static constexpr std::array<std::uint64_t, 7> kSizes{
      64 * kKiB - 1, 64 * kKiB, 3, kMiB + 1, 9 * kMiB + 5, 300 * kKiB, 8 * kMiB + 7};

  void open_for_messages() { open({.pool_bytes = 128 * kMiB}); }
  static SubscriberOptions roomy() { return {.capacity_bytes = 24 * kMiB}; }

 private:
  Variable connections_{"HEADRACE_TCP_CONNECTIONS", "3"};
};

INSTANTIATE_TEST_SUITE_P(
    Routes, OverTcp,
    testing::Values(Route{"host", MemoryKind::host, false, "tcp"},
                    Route{"pinned", MemoryKind::pinned, false, "tcp,cuda_copy"},
                    Route{"device", MemoryKind::device, false, "tcp,cuda_copy"}),
    testing::PrintToStringParamName());

TEST_P(OverTcp, MessagesOfEverySizeArriveIntactAndInOrder) {
  open_for_messages();
  Subscriber subscriber = subscribe(roomy());
  EXPECT_EQ(subscriber.report().path.protocol, "3 data connections");
  auto ids = drain(subscriber);
  for (const std::uint64_t size : kSizes) publish_bytes(size);
  finish();
  EXPECT_THAT(ids.get(), testing::ElementsAre(0, 1, 2, 3, 4, 5, 6));
}

TEST_P(OverTcp, AnInvitedConsumerGetsAPublishersOwnBuffers) {
  open_for_messages();
  Subscriber subscriber(publisher().invite(), on_route(roomy()));
  ASSERT_TRUE(publisher().wait_for_consumers(1, kDeadline));
  auto ids = drain(subscriber);
  const Buffer small(memory(), 100);
  const Buffer large(memory(), 3 * kMiB + 1);
  for (std::uint64_t id = 0; id < 4; ++id) {
    // The buffers are overwritten as soon as the last message has given them back.
    mark(small.data(), small.size(), id, memory());
    mark(large.data(), large.size(), id + 1, memory());
    publisher().send({{small.data(), {DType::uint8, {small.size()}}, memory()},
                      {large.data(), {DType::uint8, {large.size()}}, memory()}});
  }
  finish();
  EXPECT_THAT(ids.get(), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(subscriber.report().path.protocol, "3 data connections");
}

TEST_P(OverTcp, TheBytesOfDeclinedMessagesAreSkipped) {
  open_for_messages();
  SubscriberOptions options = roomy();
  options.allocate = [memory = memory()](const Offer& offer) -> std::shared_ptr<void> {
    if (offer.frames.front().id % 2 == 0) return nullptr;
    const auto buffer = std::make_shared<Buffer>(memory, offer.size_bytes);
    return {buffer, buffer->data()};
  };
  Subscriber subscriber = subscribe(options);
  auto ids = drain(subscriber);
  for (const std::uint64_t size : kSizes) publish_bytes(size);
  finish();
  EXPECT_THAT(ids.get(), testing::ElementsAre(1, 3, 5));
  EXPECT_EQ(counts().declined, 4U);
}

TEST_P(OverTcp, AConsumerThatChoosesItsMessagesKeepsOneConnection) {
  open_for_messages();
  SubscriberOptions options;
  options.accept = [](const Offer&) { return true; };
  Subscriber subscriber = subscribe(options);
  EXPECT_THAT(subscriber.report().path.protocol, HasSubstr("1 connection through UCX, as "));
  publish_bytes(kMiB);
  EXPECT_EQ(next(subscriber).frames().front().id, 0U);
}

/// One end's data connections, for tests that play the other end themselves.
struct DataEnd {
  explicit DataEnd(std::uint32_t most) { connections.allow(most, doorbell); }

  std::optional<protocol::DataPorts> listen(bool low_latency = false) {
    return connections.listen({{"tcp", "lo"}}, false, low_latency);
  }
  bool settles() {
    return eventually([&] { return !connections.connecting(); });
  }

  Doorbell doorbell;
  DataConnections connections;
};

Address on_loopback(std::uint16_t port) { return Address::parse("127.0.0.1:0").with_port(port); }
Bytes text_bytes(const std::string& text) { return std::as_bytes(std::span(text)); }

std::string receive_text(DataSocket& socket, std::size_t size) {
  std::string text(size, '\0');
  socket.receive(std::as_writable_bytes(std::span(text)));
  return text;
}

/// Plays a relay that has accepted the consumer's one connection, and has sent `answer`.
void accept_from(DataEnd& consumer, DataSocket& relay, const std::string& answer) {
  consumer.connections.connect(
      {{{{127, 0, 0, 1}, relay.local().port()}}, "secret", "answer", kKiB});
  relay.accept("secret", now() + kDeadline);
  relay.send(text_bytes(answer));
}

TEST(DataConnections, OnlyTheSecretIsAdmittedAndOnlyOnce) {
  DataEnd relay(1);
  const protocol::DataPorts offered = relay.listen().value_or(protocol::DataPorts{});
  const Address address = on_loopback(offered.ports.at(0).port);
  const DataSocket silent(DataSocket::Role::connects, address);
  DataSocket wrong(DataSocket::Role::connects, address);
  wrong.send(text_bytes(offered.answer));
  EXPECT_THROW(receive_text(wrong, 1), Error);

  DataSocket right(DataSocket::Role::connects, address);
  right.send(text_bytes(offered.secret));
  EXPECT_EQ(receive_text(right, offered.answer.size()), offered.answer);
  ASSERT_TRUE(relay.settles());
  EXPECT_EQ(relay.connections.describe(), "1 data connection");
  expect_error(
      [&] { DataSocket(DataSocket::Role::connects, address).send(text_bytes(offered.secret)); },
      "refused");
}

TEST(DataConnections, TheRelayDoesWithoutThoseThatNeverCome) {
  DataEnd reached(3);
  DataEnd unreached(2);
  ASSERT_TRUE(unreached.listen());
  protocol::DataPorts offered = reached.listen().value_or(protocol::DataPorts{});
  offered.ports.resize(2);
  DataEnd consumer(3);
  consumer.connections.connect(offered);
  ASSERT_TRUE(reached.settles() && unreached.settles());
  EXPECT_EQ(reached.connections.describe(), "2 data connections");
  EXPECT_THAT(unreached.connections.describe(), HasSubstr("firewall"));
  EXPECT_FALSE(unreached.connections.carry(kMiB) || unreached.connections.failure());
}

TEST(DataConnections, TheRelayLearnsWhyAConsumerMakesNone) {
  DataEnd relay(1);
  const protocol::DataPorts offered = relay.listen().value_or(protocol::DataPorts{});
  std::list<DataEnd> others;
  for (const std::uint32_t count : {16U, 16U, 16U, 15U})
    EXPECT_TRUE(others.emplace_back(count).listen());
  const auto unused = DataEnd(1).connections.connect(offered).value_or(protocol::UnusedPorts{});
  EXPECT_THAT(unused.indices, testing::ElementsAre(0));
  relay.connections.give_up(unused);
  ASSERT_TRUE(relay.settles());
  EXPECT_THAT(relay.connections.describe(), HasSubstr("consumer cannot make more: other"));
}

TEST(DataConnections, LowLatencyLeavesSinglePiecesToUcx) {
  const auto smallest = [](bool low_latency) {
    return DataEnd(1).listen(low_latency).value_or(protocol::DataPorts{}).smallest_transfer;
  };
  EXPECT_EQ(smallest(false), 64 * kKiB);
  EXPECT_EQ(smallest(true), 512 * kKiB + 1);
}

TEST(DataConnections, AProcessHasALimitedNumber) {
  std::list<DataEnd> relays;
  for (int consumer = 0; consumer < 4; ++consumer) EXPECT_TRUE(relays.emplace_back(16).listen());
  DataEnd late(1);
  EXPECT_FALSE(late.listen());
  EXPECT_THAT(late.connections.describe(), HasSubstr("64 data connections"));
  relays.pop_front();
  EXPECT_TRUE(DataEnd(1).listen());
}

TEST(DataConnections, AConsumerIgnoresAPortThatGivesAnotherAnswer) {
  DataEnd consumer(1);
  DataSocket other(DataSocket::Role::listens, on_loopback(0));
  accept_from(consumer, other, "HTTP/1");
  EXPECT_THROW(receive_text(other, 1), Error);
  EXPECT_FALSE(consumer.connections.carry(kMiB) || consumer.connections.failure());
}

TEST(DataConnections, AConsumerRefusesMorePortsThanItAllowed) {
  DataEnd relay(2);
  const protocol::DataPorts offered = relay.listen().value_or(protocol::DataPorts{});
  expect_error([&] { DataEnd(1).connections.connect(offered); }, "broke the protocol");
}

TEST(DataConnections, APieceThatIsCutShortOrDoesNotFitFinishesNothing) {
  for (const PieceHeader header : {PieceHeader{1, 0, kKiB}, PieceHeader{1, 1, kKiB},
                                   PieceHeader{1, UINT64_MAX, 2}, PieceHeader{1, 0, kKiB + 1}}) {
    std::vector<std::byte> memory(kKiB);
    DataEnd consumer(1);
    DataSocket relay(DataSocket::Role::listens, on_loopback(0));
    accept_from(consumer, relay, "answer");
    consumer.connections.start({{1, 0, kKiB}, memory.data()}, nullptr);
    relay.send(std::as_bytes(std::span(&header, 1)), text_bytes("ab"));
    relay.shut();
    ASSERT_TRUE(eventually([&] { return consumer.connections.failure().has_value(); }));
    EXPECT_THAT(consumer.connections.take_finished(), testing::IsEmpty());
    const bool fits = header.offset == 0 && header.size == kKiB;
    EXPECT_EQ(std::ranges::count(memory, std::byte{'b'}), fits ? 1 : 0);
  }
}

TEST(DataConnections, MemoryIsKeptUntilAPeerThatDoesNotReadIsClosed) {
  DataEnd relay(1);
  const protocol::DataPorts offered = relay.listen().value_or(protocol::DataPorts{});
  DataSocket consumer(DataSocket::Role::connects, on_loopback(offered.ports.at(0).port));
  consumer.send(text_bytes(offered.secret));
  ASSERT_TRUE(relay.settles());
  const auto memory = std::make_shared<Buffer>(Buffer::untouched(MemoryKind::host, 256 * kMiB));
  relay.connections.start({{1, 0, memory->size()}, memory->data()}, memory);
  receive_text(consumer, 100 * kKiB);
  EXPECT_THAT(relay.connections.take_finished(), testing::IsEmpty());
  EXPECT_EQ(memory.use_count(), 2);
  relay.connections.close();
  EXPECT_EQ(memory.use_count(), 1);
}

}  // namespace
}  // namespace headrace::test
