// Tests invitations, and peers that get as far as UCX and then break the protocol.
#include "core/liveness_socket.hpp"
#include "delivery_rig.hpp"
#include "transport/ucx/channel.hpp"
#include "transport/wire/control_socket.hpp"

namespace headrace::test {
namespace {

using namespace protocol;

/// A peer that gets a pass, and then sends whatever the test tells it to.
class Rogue {
 public:
  explicit Rogue(const std::string& relay) {
    const Address address = Address::parse(relay);
    ControlSocket socket = ControlSocket::to(address);
    std::optional<Message> reply;
    const auto received = [&] { return (reply = socket.receive()).has_value(); };
    eventually(received);
    socket.send(Hello{{1, 99}});
    eventually(received);
    pass_ = std::get<Pass>(reply.value_or(Unknown{}));
    channel_.connect(address.with_port(pass_.port));
  }

  [[nodiscard]] Join join(const std::string& liveness = "none") const {
    return {pass_.version, pass_.secret, "", liveness, "rogue"};
  }
  Channel& channel() { return channel_; }

  template <typename Answer>
  std::optional<Answer> ask(const Message& message) {
    channel_.send(message);
    std::optional<Answer> reply;
    eventually([&] {
      channel_.progress(now(), kDeadline);
      for (const Message& heard : channel_.take_messages()) {
        if (const auto* wanted = std::get_if<Answer>(&heard)) reply = *wanted;
      }
      return reply || channel_.failure();
    });
    return reply;
  }

  std::string refusal_of(const Message& message) {
    return ask<Refusal>(message).value_or(Refusal{}).reason;
  }

 private:
  ucx::Context context_{{.loopback = true}};
  Channel channel_{context_, Channel::Side::consumer};
  Pass pass_;
};

class Admission : public Delivery {};
INSTANTIATE_TEST_SUITE_P(Routes, Admission,
                         testing::Values(Route{"in_place", MemoryKind::host, true},
                                         Route{"tcp", MemoryKind::host, false, "tcp"}),
                         testing::PrintToStringParamName());

TEST_P(Admission, FalseCreditsAndOversizedMessagesAreRefusedAndDisturbNobody) {
  open();
  Subscriber steady = subscribe();
  auto ids = drain(steady);
  const std::vector<std::pair<Message, std::string>> offences{
      {Release{{1}}, "a batch that it does not hold"},
      {Grant{0, kFrameBytes, false, 0, false, {}, "copy"}, "a grant of 0 frames"},
      {Grant{1, kFrameBytes - 1, false, 0, false, {}, "copy"}, "in 999 bytes"},
      {Grant{UINT64_MAX, UINT64_MAX, false, 0, false, {}, "copy"}, "a grant of"},
      {Grant{1, kFrameBytes}, "claims to have mapped"},
      {Release{std::vector<std::uint64_t>(100'000)}, "65536 is the most"}};
  for (const auto& [offence, cause] : offences) {
    Rogue rogue(publisher().address());
    ASSERT_TRUE(rogue.ask<Welcome>(rogue.join()));
    publish(1);
    EXPECT_THAT(rogue.refusal_of(offence), testing::HasSubstr(cause));
    EXPECT_TRUE(is_logged(cause));
  }
  finish();
  EXPECT_EQ(ids.get().size(), offences.size());
}

TEST_P(Admission, AnOversizedHeaderIsRefused) {
  open();
  Rogue rogue(publisher().address());
  ASSERT_TRUE(rogue.ask<Welcome>(rogue.join()));
  static const std::array<std::byte, 4000> header{};
  const ucp_request_param_t parameters{};
  void* request = ucp_am_send_nbx(rogue.channel().endpoint(), 1, header.data(), header.size(),
                                  nullptr, 0, &parameters);
  if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
  EXPECT_THAT(rogue.refusal_of(Heartbeat{}), testing::HasSubstr("a header of 4000 bytes"));
}

// Otherwise the channel's thread would go back to sleep without handling the message.
TEST_P(Admission, WhatArrivesWhileAChannelWaitsCountsAsProgress) {
  open();
  Rogue rogue(publisher().address());
  ASSERT_TRUE(rogue.ask<Welcome>(rogue.join()));
  rogue.channel().send(Goodbye{});
  bool heard = false;
  for (const Time deadline = now() + kDeadline; !heard && now() < deadline;) {
    while (rogue.channel().worker().progress_while_waiting() && !heard) {
      ASSERT_TRUE(rogue.channel().progress(now()));
      heard = !rogue.channel().take_messages().empty();
    }
  }
  EXPECT_TRUE(heard);
}

TEST_P(Admission, FalseRepliesAreRefused) {
  open().expect_replies();
  const FrameInfo outside{.size = 4, .parts = {{2, {DType::uint8, {4}}}}};
  for (const Reply& reply : {Reply{1, 2}, Reply{0, 1}, Reply{kMaxRepliesInFlight + 1, 1},
                             Reply{1, 1, outside, "", "four"}, Reply{1, 1, {.size = 5}, "", "four"},
                             Reply{1, 1, {.size = 2 * kLargestFrame}}}) {
    const LivenessSocket liveness;
    Rogue rogue(publisher().address());
    ASSERT_TRUE(rogue.ask<Welcome>(rogue.join(liveness.name())));
    ASSERT_TRUE(rogue.ask<Path>(Grant{1, kFrameBytes}));
    publish(1);
    ASSERT_TRUE(rogue.ask<Notice>(Heartbeat{}));
    EXPECT_THAT(rogue.refusal_of(reply), testing::HasSubstr("a reply is malformed"));
  }
  EXPECT_FALSE(publisher().next_reply(0s));
}

TEST_P(Admission, AFrameGivenBackTwiceCountsOnce) {
  open();
  const LivenessSocket liveness;
  Rogue rogue(publisher().address());
  ASSERT_TRUE(rogue.ask<Welcome>(rogue.join(liveness.name())));
  ASSERT_TRUE(rogue.ask<Path>(Grant{1, kFrameBytes}));
  publish(1);
  ASSERT_TRUE(rogue.ask<Notice>(Heartbeat{}));
  EXPECT_THAT(rogue.refusal_of(Release{{1, 1}}), testing::HasSubstr("does not hold"));
  finish();
  EXPECT_EQ(counts("rogue").delivered, 1);
}

TEST_P(Admission, NoKeyLeavesWithoutThePassOrForAnotherMachine) {
  if (GetParam().in_place) GTEST_SKIP() << "one route will do";
  open();
  Rogue guesser(publisher().address());
  Join guess = guesser.join();
  guess.secret[0] ^= 1;
  Rogue far(publisher().address());
  EXPECT_EQ(far.join().version, kNewestVersion);
  EXPECT_EQ(
      far.ask<Welcome>(far.join()).value_or(Welcome{.pool = {.remote_key = "?"}}).pool.remote_key,
      "");
  EXPECT_FALSE(guesser.ask<Welcome>(guess));
}

TEST_P(Admission, AnInvitationAdmitsOneSubscriberWithoutAListener) {
  const Variable loopback("UCX_NET_DEVICES", "lo");
  Publisher host({.frame = frame_type(), .pool_bytes = 8 * kMiB, .log = log()});
  expect_error([&] { return host.address(); }, "no listener");
  const std::string invitation = host.invite();
  for (const std::string& damaged : {invitation.substr(0, invitation.size() - 2), invitation + "00",
                                     std::string("invitation-")}) {
    expect_error<InputError>([&] { return Subscriber(damaged); }, "damaged");
  }
  Subscriber newcomer(invitation + "\n", on_route({}));
  ASSERT_TRUE(host.wait_for_consumers(1, kDeadline));
  expect_error([&] { return Subscriber(invitation, on_route({})).next(kDeadline); }, "works once");
  Slot slot = host.borrow_frames();
  mark(slot.data(), kFrameBytes, 0, memory());
  host.publish(std::move(slot));
  auto ids = drain(newcomer);
  host.close();
  EXPECT_THAT(ids.get(), testing::ElementsAre(0));
  EXPECT_EQ(newcomer.report().in_place, GetParam().in_place);
  EXPECT_EQ(host.report().groups.at(kDefaultGroup).delivered, 1);
}

// An invitation does not negotiate a TCP segment size, and UCX crashes on an unexpectedly long one.
TEST_P(Admission, LongMessagesArriveWithOrWithoutAnInvitation) {
  open({});
  Subscriber direct = subscribe({.group = "direct", .capacity = 2});
  Subscriber invited(publisher().invite(), on_route({.capacity = 2}));
  ASSERT_TRUE(publisher().wait_for_consumers(2, kDeadline));
  auto one = drain(direct);
  auto other = drain(invited);
  for (int i = 0; i < 3; ++i) publish_bytes(3 * kMiB);
  finish();
  EXPECT_THAT(one.get(), testing::ElementsAre(0, 1, 2));
  EXPECT_THAT(other.get(), testing::ElementsAre(0, 1, 2));
}

TEST_P(Admission, AProducerThatThrowsDoesNotAnnounceAnEnd) {
  std::optional<Subscriber> newcomer;
  expect_error(
      [&] {
        Publisher host("127.0.0.1:0", {.pool_bytes = 8 * kMiB, .log = log()});
        newcomer.emplace(host.invite(), on_route({}));
        host.wait_for_consumers(1);
        eventually([&] { return newcomer->stream().has_value(); });
        throw Error("the instrument broke");
      },
      "instrument");
  if (!newcomer) FAIL();
  expect_error([&] { return newcomer->next(kDeadline); }, "takes a new invitation");
}

}  // namespace
}  // namespace headrace::test
