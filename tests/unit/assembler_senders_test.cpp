// Several senders for one stream: modules, redundant paths, and rivals.
#include <fmt/format.h>

#include <set>

#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

constexpr std::uint32_t kPackets = 4;

/// One sender's packets, each with the turn in which it arrives.
struct Path {
  std::uint16_t host = 1;
  std::uint16_t port = 0;
  std::uint16_t source_port = 5000;
  std::uint64_t lag = 0;  ///< In packets.
  std::uint64_t first = 0;
  std::uint64_t end = UINT64_MAX;
  double loss = 0;
  std::uint64_t differs_from = UINT64_MAX;  ///< Its payloads are others from this packet on.
};

struct Streams {
  std::vector<Path> paths;
  std::uint64_t frames = 200;
  std::uint32_t runs = 1;
  std::uint64_t burst = 1;  ///< How many packets a sender sends in one turn.
  bool counted = false;
};

std::uint8_t fill_of(std::uint64_t frame, bool differs) {
  return static_cast<std::uint8_t>(1 + frame % 101 + (differs ? 128 : 0));
}

AssemblyRules rules_of(const Streams& streams) {
  AssemblyRules rules = Rig::rules(kPackets, 32, streams.paths.back().port + 1);
  if (streams.counted) rules.numbering = {.counts = Numbering::Counts::packets, .origin = 0};
  return rules;
}

/// Plays the paths side by side, and returns how many frames had every packet on some path.
std::uint64_t play(const Streams& streams, Rig& rig, Random& random) {
  const std::uint64_t per_run = streams.frames * kPackets;
  const std::uint64_t total = per_run * streams.runs;
  std::set<std::uint64_t> arrived;
  const auto send = [&](const Path& path, std::uint64_t packet) {
    if (packet >= std::min(total, path.end) || packet < path.first || random.chance(path.loss))
      return;
    const std::uint64_t in_run = packet % per_run;
    rig.add({streams.counted ? in_run : in_run / kPackets,
             streams.counted ? 0 : static_cast<std::uint32_t>(packet % kPackets), path.port, 0,
             fill_of(packet / kPackets, packet >= path.differs_from), path.host, path.source_port});
    arrived.insert(packet);
  };
  for (std::uint64_t turn = 0; turn < total + 1000; turn += streams.burst) {
    for (const Path& path : streams.paths) {
      for (std::uint64_t step = 0; step < streams.burst; ++step, rig.wait(50us))
        send(path, turn + step - path.lag);
    }
  }
  rig.finish();
  std::uint64_t whole = 0;
  for (std::uint64_t packet = 0; packet < total; packet += kPackets)
    whole += std::distance(arrived.lower_bound(packet), arrived.lower_bound(packet + kPackets)) ==
                     kPackets
                 ? 1
                 : 0;
  return whole;
}

bool is_pure(const Rig::Frame& frame) {
  return std::ranges::count(frame.bytes, frame.bytes.front()) == std::ssize(frame.bytes);
}

/// Two paths that differ in their host, their port or only their source port.
Streams two_paths(Random& random) {
  Streams streams{{{}, {}}};
  const std::uint32_t apart = random.between(0, 2);
  streams.paths[1].host += apart == 0 ? 1 : 0;
  streams.paths[1].port += apart == 1 ? 1 : 0;
  streams.paths[1].source_port += apart == 2 ? 1 : 0;
  streams.counted = random.chance(0.3);
  streams.burst = random.chance(0.5) ? 1 : random.between(2, 6);
  streams.paths[random.between(0, 1)].lag = random.chance(0.3) ? 0 : random.between(1, 80);
  return streams;
}

TEST(Senders, RedundantPathsMergeThroughLossFailureAndRestarts) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Streams streams = two_paths(random);
    streams.runs = random.between(1, 2);
    if (random.chance(0.5)) streams.paths[random.between(0, 1)].end = random.between(200, 700);
    if (random.chance(0.5)) streams.paths[0].loss = streams.paths[1].loss = 0.03;
    Rig rig(rules_of(streams));
    const std::uint64_t whole = play(streams, rig, random);
    ASSERT_EQ(rig.counters().restarts, streams.runs - 1);
    ASSERT_EQ(rig.delivered().size(), whole);
    ASSERT_TRUE(std::ranges::all_of(rig.delivered(), is_pure));
  }
}

TEST(Senders, APathThatLagsBeyondTheWindowTakesOverWithoutARestart) {
  for (const std::uint16_t port : {0, 1}) {
    const Streams streams{{{.end = 2000}, {.host = 2, .port = port, .lag = 400}}, 1000};
    Random random(0);
    Rig rig(rules_of(streams));
    play(streams, rig, random);
    EXPECT_EQ(rig.ids(), runs({{0, 1000}}));
    EXPECT_EQ(rig.packets().duplicate, 2000);
  }
}

TEST(Senders, RivalsGiveNoMixedFrameAndAreNamed) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Streams streams = two_paths(random);
    Path& rival = streams.paths[1];
    rival.differs_from = random.chance(0.7) ? 0 : random.between(1, 100) * kPackets;
    if (random.chance(0.3)) rival.first = random.between(0, 400);
    if (random.chance(0.5)) streams.paths[0].loss = rival.loss = 0.1;
    Rig rig(rules_of(streams));
    play(streams, rig, random);
    ASSERT_TRUE(std::ranges::all_of(rig.delivered(), is_pure));
    ASSERT_EQ(rig.warnings().size(), 1);
    ASSERT_NE(rig.warnings()[0].find("10.0.0.1:5000"), std::string::npos);
    ASSERT_NE(rig.warnings()[0].find(fmt::format("10.0.0.{}:{}", rival.host, rival.source_port)),
              std::string::npos);
  }
}

TEST(Senders, RivalsInStepGiveNoCompleteFrameUntilOneStops) {
  const Streams streams{{{}, {.host = 2, .lag = 2, .end = 400, .differs_from = 0}}};
  Random random(0);
  Rig rig(rules_of(streams));
  play(streams, rig, random);
  EXPECT_EQ(rig.ids(), runs({{100, 200}}));
}

TEST(Senders, ModulesOnOnePortShareFramesThroughDuplicatesAndASkewedRestart) {
  Rig rig(Rig::rules(2, 32));
  constexpr std::uint64_t kLag = 5;
  for (std::uint64_t turn = 0; turn < 60 + kLag; ++turn) {
    for (const std::uint16_t module : {0, 1}) {
      const std::uint64_t frame = turn - module * kLag;
      for (int copy = 0; frame < 60 && copy < (frame % 7 == 0 ? 2 : 1); ++copy)
        rig.add({frame % 30, module, 0, 0, fill_of(frame, false),
                 static_cast<std::uint16_t>(module + 1)});
    }
    rig.wait(1ms);
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 30}, {0, 30}}));
  EXPECT_TRUE(std::ranges::all_of(rig.delivered(), is_pure));
  EXPECT_TRUE(rig.warnings().empty());
}

TEST(Senders, ThatTakeFramesInTurnAndOutOfOrderDelayNoFrame) {
  Rig rig(Rig::rules(kPackets, 32));
  rig.frames(0, 40);
  for (const std::uint16_t id : {43, 41, 42, 40}) {
    for (std::uint32_t index = 0; index < kPackets; ++index) rig.add({id, index, 0, 0, 1, id});
  }
  EXPECT_EQ(rig.ids(), runs({{0, 44}}));
}

TEST(Senders, AModuleThatRestartsAloneIsNotJoinedWithTheOther) {
  for (const std::uint16_t port : {0, 1}) {
    Rig rig(Rig::rules(2, 32, port + 1));
    for (std::uint64_t pulse = 0; pulse < 300; ++pulse, rig.wait(10ms)) {
      rig.add({pulse, 0, 0, 0, fill_of(pulse, false), 1});
      if (pulse < 20 || pulse >= 25)
        rig.add({pulse < 20 ? pulse : pulse - 25, 1, port, 0, fill_of(pulse, false), 2});
    }
    rig.finish();
    EXPECT_EQ(rig.ids(), runs({{0, 20}}));
    EXPECT_TRUE(std::ranges::any_of(rig.warnings(), [](const std::string& warning) {
      return warning.find("restarted alone") != std::string::npos;
    }));
  }
}

TEST(Senders, OneThatWasLeftBehindIsFollowedAgainWhenItIsAlone) {
  Rig rig(Rig::rules(1, 32, 2));
  for (std::uint64_t pulse = 0; pulse < 600; ++pulse, rig.wait(10ms)) {
    const std::uint64_t other = pulse < 50 ? pulse : pulse - 50;
    rig.add({2 * pulse, 0, 0, 0, 1, 1});
    if (pulse < 200) rig.add({2 * other + 1, 0, 1, 0, fill_of(pulse, true), 2});
  }
  rig.finish();
  const std::vector<std::uint64_t> ids = rig.ids();
  EXPECT_EQ(std::ranges::count_if(ids, [](std::uint64_t id) { return id >= 500; }), 350);
}

TEST(Senders, ThatTakeTurnsOrHaveOtherIdsAreNamed) {
  for (const Duration gap : {Duration{1ms}, Duration{400ms}}) {
    Rig rig(Rig::rules(kPackets, 32));
    for (std::uint64_t turn = 0; turn < 200; ++turn, rig.wait(gap)) {
      const auto host = static_cast<std::uint16_t>(1 + turn % 2);
      const std::uint64_t id = turn / 2 + (gap == 1ms ? host * 100000 : 0);
      for (std::uint32_t index = 0; index < kPackets; ++index)
        rig.add({id, index, 0, 0, fill_of(id, host == 2), host});
    }
    rig.finish();
    EXPECT_TRUE(std::ranges::all_of(rig.delivered(), is_pure));
    ASSERT_EQ(rig.warnings().size(), 1);
    for (const char* name : {"10.0.0.1:5000", "10.0.0.2:5000"})
      EXPECT_NE(rig.warnings()[0].find(name), std::string::npos);
  }
}

TEST(Senders, MoreThanTheLimitCostOneWarningAndNoFrame) {
  Rig rig(Rig::rules(kPackets));
  for (std::uint16_t packet = 0; packet < 4000; ++packet) {
    rig.add({packet / kPackets, packet % kPackets, 0, 0, 1, 1, packet});
    rig.wait(100us);
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 1000}}));
  EXPECT_EQ(rig.warnings().size(), 1);
}

TEST(Senders, ThatTakeTurnsGiveNoFrameByArrival) {
  AssemblyRules rules = Rig::rules(kPackets);
  rules.numbering.counts = Numbering::Counts::nothing;
  Rig rig(rules);
  for (std::uint16_t packet = 0; packet < 40; ++packet)
    rig.add({.host = static_cast<std::uint16_t>(1 + packet % 2)});
  rig.finish();
  EXPECT_EQ(rig.counters().frames.complete, 0);
  EXPECT_EQ(rig.warnings().size(), 1);
}

TEST(Agree, AFrameWhosePartsDisagreeIsIncompleteAndTheFieldIsNamed) {
  AssemblyRules rules = Rig::rules(2, 4, 2);
  rules.agreed_fields = {"pulse"};
  Rig rig(rules);
  for (std::uint64_t id = 0; id < 30; ++id) {
    rig.add({.id = id, .agreed = id});
    rig.add({.id = id, .index = 1, .port = 1, .agreed = id / 10 == 1 ? id + 2 : id});
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 10}, {20, 30}}));
  EXPECT_EQ(rig.packets().malformed, 10);
  ASSERT_EQ(rig.warnings().size(), 1);
  EXPECT_NE(rig.warnings()[0].find("`pulse`"), std::string::npos);
}

}  // namespace
}  // namespace headrace::test
