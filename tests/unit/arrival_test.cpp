// When a datagram arrived, who sent it and where to, as the sources tell it.
#include <thread>

#include "source/arrival_clock.hpp"
#include "source/nic_clock.hpp"
#include "source/packet/dissect.hpp"
#include "source/udp/udp_feed.hpp"
#include "support.hpp"

namespace headrace {
namespace {

constexpr Time kClockStart(1000h);

ArrivalClock::Reading clocks_at(Duration elapsed, Duration day_ahead) {
  const Time time = kClockStart + elapsed;
  return {time, time.time_since_epoch() + day_ahead, time};
}

class TimeOfDayStep : public testing::TestWithParam<int> {};

TEST_P(TimeOfDayStep, LeavesNoGapInABacklog) {
  const Duration step = GetParam() * 1ms;
  ArrivalClock clock(clocks_at(0s, 7s));
  // A packet arrives every 2 ms, the step falls after 1 s, and the first read is after 3 s.
  clock.look(clocks_at(3s, 7s + step));
  for (Duration at = 2ms; at < 4s; at += 2ms) {
    if (at > 3s) clock.look(clocks_at(at + 1ms, 7s + step));
    const Duration stamp = clocks_at(at, at > 1s ? 7s + step : 7s).day;
    ASSERT_EQ((clock.convert(stamp) - kClockStart).count(), at.count());
  }
}

TEST_P(TimeOfDayStep, KeepsTheSilenceInWhichItFalls) {
  const Duration step = GetParam() * 1ms;
  ArrivalClock clock(clocks_at(0s, 0s));
  for (Duration at = 1ms; at < 5s; at += 1ms) {
    clock.look(clocks_at(at, at > 1s ? step : 0s));
    clock.drained(kClockStart + at);
  }
  clock.look(clocks_at(6s, step));
  EXPECT_EQ(clock.convert(clocks_at(5s, step).day), kClockStart + 5s);
}

INSTANTIATE_TEST_SUITE_P(Milliseconds, TimeOfDayStep,
                         testing::Values(0, 10, -10, 1000, -1000, 3'600'000, -3'600'000));

TEST(ArrivalClock, StaysBetweenTheLastDrainAndTheRead) {
  ArrivalClock clock(clocks_at(0s, 0s));
  clock.drained(kClockStart + 1s);
  clock.look(clocks_at(2s, 0s));
  EXPECT_EQ(clock.convert(clocks_at(999ms, 0s).day), kClockStart + 1s);
  EXPECT_EQ(clock.convert(clocks_at(1500ms, 0s).day), kClockStart + 1500ms);
  EXPECT_EQ(clock.convert(clocks_at(1499ms, 0s).day), kClockStart + 1500ms);
  EXPECT_EQ(clock.convert(clocks_at(1h, 0s).day), kClockStart + 2s);
}

class DriftingNic : public testing::TestWithParam<int> {};

TEST_P(DriftingNic, IsFollowedThroughBacklogsAndSteps) {
  FreeRunningClock clock;
  // A packet arrives every millisecond. Most are read 20 us later, but for one second in ten, all
  // wait for its end. The NIC's clock is set forward once, and back once.
  for (Duration at = 1ms; at < 60s; at += 1ms) {
    const Duration step = at > 23s && at < 43s ? 1h : 0h;
    const Duration stamp = at + at * GetParam() / 1'000'000 + step;
    const bool waits = at % 10s >= 9s;
    const Duration read = 1000h + (waits ? (at / 1s + 1) * 1s : at) + 20us;
    const ArrivalBounds bounds{read - (waits ? 1s : 0s) - 5ms, read};
    clock.observe(stamp, bounds);
    const Duration late = clock.time_of_day(stamp, bounds) - (1000h + at);
    ASSERT_GE(late, 0us) << at.count();
    ASSERT_LE(late, waits ? 400us : 20us) << at.count();
  }
}

INSTANTIATE_TEST_SUITE_P(PartsPerMillion, DriftingNic, testing::Values(0, 150, -150));

/// Sends one datagram, and returns the flow that it should have.
Flow send_one(const Address& from, const Address& to) {
  const UdpSocket sender(from, {.socket_buffer = 4 * kKiB});
  EXPECT_EQ(sendto(sender.fd(), "x", 1, 0, to.data(), to.size()), 1);
  return {{from.host_bytes(), sender.address().port()}, group_id(to.host_bytes()), to.port()};
}

std::vector<Datagram> read_datagrams(Feed& feed, std::size_t count) {
  Burst burst;
  for (const Time deadline = now() + 30s; burst.datagrams.size() < count && now() < deadline;)
    EXPECT_TRUE(feed.has_room() && feed.read(burst));
  return burst.datagrams;
}

TEST(UdpArrival, IsNotTheTimeOfTheRead) {
  UdpFeed feed({Address::parse("127.0.0.1:0")},
               {{}, std::make_shared<SocketWait>(1ms), MemoryKind::host, Feed::kMinRingBytes});
  if (!feed.knows_arrival_times()) GTEST_SKIP() << "this kernel does not stamp datagrams";
  feed.open();
  const Address to = Address::parse(feed.name());
  std::vector<Time> sent;
  for (int i = 0; i < 3; ++i) {
    sent.push_back(now());
    send_one(to.with_port(0), to);
    std::this_thread::sleep_for(200ms);
  }
  sent.push_back(now());
  const auto datagrams = read_datagrams(feed, 3);
  ASSERT_EQ(datagrams.size(), 3);
  for (std::size_t i = 0; i < 3; ++i) {
    EXPECT_GT(datagrams[i].time, sent[i] - 1ms);
    EXPECT_LT(datagrams[i].time, sent[i + 1] - 1ms);
  }
}

class UdpFlow : public testing::TestWithParam<const char*> {};

TEST_P(UdpFlow, IsWhatTheHeadersSaid) {
  const Address listen = Address::parse(GetParam());
  if (!FileDescriptor(socket(listen.family(), SOCK_DGRAM, 0))) GTEST_SKIP() << "there is no IPv6";
  const Address from = Address::parse("127.0.0.5:0");
  UdpFeed feed(
      {listen},
      {{.from = {from}}, std::make_shared<SocketWait>(1ms), MemoryKind::host, Feed::kMinRingBytes});
  feed.open();
  const std::uint16_t port = Address::parse(feed.name()).port();
  const Flow first = send_one(from, Address::parse_host("127.0.0.2").with_port(port));
  send_one(Address::parse("127.0.0.6:0"), Address::parse_host("127.0.0.2").with_port(port));
  const Flow second = send_one(from, Address::parse_host("127.0.0.3").with_port(port));
  const auto datagrams = read_datagrams(feed, 2);
  ASSERT_EQ(datagrams.size(), 2);
  EXPECT_EQ(datagrams[0].flow, first);
  EXPECT_EQ(datagrams[1].flow, second);
}

INSTANTIATE_TEST_SUITE_P(AllAddresses, UdpFlow, testing::Values("0.0.0.0:0", "[::]:0"));

TEST(CookedCapture, NamesTheSenderOfAFrameWithoutIp) {
  const std::array<std::uint8_t, 16> first{0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 9, 0, 0, 0xae, 0xfe};
  const std::array<std::uint8_t, 20> second{0xae, 0xfe, 0, 0, 0, 0, 0, 3, 0, 1,
                                            0,    6,    2, 0, 0, 0, 0, 9, 0, 0};
  EXPECT_EQ(dissect(link_type::cooked, std::as_bytes(std::span(first))).flow().sender.text(),
            "02:00:00:00:00:09");
  EXPECT_EQ(dissect(link_type::cooked2, std::as_bytes(std::span(second))).flow().sender.text(),
            "02:00:00:00:00:09");
}

}  // namespace
}  // namespace headrace
