#include <random>

#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

TEST(Ports, ShortAcquisitionsFromSeveralModulesAreEachFollowed) {
  for (const std::uint64_t length : {1, 3}) {
    Rig rig(Rig::rules(32, 4, 4));
    for (int acquisition = 0; acquisition < 5; ++acquisition) {
      for (std::uint32_t packet = 0; packet < 32 * length; ++packet) {
        rig.add({packet / 32, packet % 4 * 8 + packet % 32 / 4,
                 static_cast<std::uint16_t>(packet % 4)});
      }
      rig.wait(1s);
    }
    rig.finish();
    EXPECT_EQ(rig.counters().frames.complete, 5 * length);
  }
}

TEST(Ports, OneThatMissedARestartJoinsTheNewRunAfterTheTimeout) {
  Rig rig(Rig::rules(2, 32, 2));
  for (std::uint64_t id = 0; id < 20; ++id) rig.add({id, 0, 0});
  for (std::uint64_t id = 0; id < 1000; ++id) {
    rig.add({id, 1, 1, 0, 2});
    rig.add({id, 0, 0, 0, 2});
    rig.wait(10ms);
  }
  rig.finish();
  EXPECT_GT(
      std::ranges::count(rig.delivered(), std::vector<std::uint8_t>(16, 2), &Rig::Frame::bytes),
      950);
}

TEST(Ports, OneThatTimesOutAroundARestartIsStillWaitedFor) {
  // Port 0 times out either just before port 1 shows the restart, or just after.
  for (const Duration margin : {Duration{5ms}, Duration{15ms}}) {
    AssemblyRules rules = Rig::rules(4, 4, 2);
    rules.slots = 64;
    Rig rig(rules);
    const auto every_other_frame = [&](std::uint16_t port, std::uint8_t fill) {
      for (std::uint64_t id = port; id < 40; id += 2) rig.add_row({id, 0, port, 0, fill}, 4, false);
    };
    every_other_frame(0, 1);
    rig.wait(10ms);
    every_other_frame(1, 1);
    rig.wait(rules.timeout - margin);
    every_other_frame(1, 11);
    rig.wait(10ms);
    every_other_frame(0, 11);
    rig.finish();
    EXPECT_EQ(rig.ids(), runs({{0, 40}, {0, 40}}));
    EXPECT_EQ(rig.packets().late, 0);
    EXPECT_EQ(rig.counters().restarts, 1);
  }
}

TEST(Ports, OneThatRunsAheadIsHeldBackUntilTheOtherCatchesUp) {
  Rig rig(Rig::rules(2, 4, 2));
  std::array<std::uint64_t, 2> next{};
  int held_back = 0;
  while (next[1] < 500) {
    while (next[0] < 500 && rig.add({next[0], 0, 0}, true)) ++next[0];
    held_back += next[0] < 500 ? 1 : 0;
    ASSERT_TRUE(rig.add({next[1]++, 1, 1}, true));
  }
  rig.finish();
  EXPECT_GT(held_back, 400);
  EXPECT_EQ(rig.ids(), runs({{0, 500}}));
}

TEST(Ports, FramesThatGoRoundThemAllArriveInWhateverOrderTheyAreRead) {
  constexpr std::uint64_t kFrames = 1500;
  for (std::uint32_t seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const std::uint32_t ports = 16U << seed % 3;
    Rig rig(Rig::rules(1, ports, ports));
    std::vector<std::uint64_t> next = runs({{0, ports}});
    for (int turn = 0; turn < 100'000 && std::ranges::min(next) < kFrames; ++turn) {
      const auto port = static_cast<std::uint16_t>(random() % ports);
      for (auto burst = 1 + random() % (1 + seed % 5); burst > 0 && next[port] < kFrames; --burst)
        if (rig.add({next[port], 0, port}, true)) next[port] += ports;
      if (next[port] >= kFrames) rig.end(port);
    }
    rig.finish();
    ASSERT_EQ(rig.packets().stray, 0) << "seed " << seed;
    ASSERT_EQ(rig.ids(), runs({{0, kFrames}})) << "seed " << seed;
  }
}

TEST(Ports, OneThatLagsTooFarIsLateAndNoRestart) {
  Rig rig(Rig::rules(2, 4, 2));
  for (std::uint64_t id = 1000; id < 2000; ++id) {
    rig.add({id, 0, 0});
    rig.add({id - 1000, 1, 1});
  }
  rig.finish();
  EXPECT_EQ(rig.counters().restarts, 0);
  EXPECT_EQ(rig.counters().ports[0].packets.placed, 1000);
  EXPECT_NEAR(static_cast<double>(rig.counters().ports[1].behind), 1000, 2);
}

TEST(Ports, OneThatFallsSilentStopsCounting) {
  Rig rig(Rig::rules(2, 4, 2));
  for (std::uint64_t id = 0; id < 20; ++id) {
    rig.add({id, 0, 0});
    rig.add({id, 1, 1});
  }
  for (std::uint64_t id = 20; id < 30; ++id) {
    rig.add({id, 0, 0});
    rig.wait(30ms);
  }
  for (std::uint64_t id = 30; id < 100; ++id) ASSERT_TRUE(rig.add({id, 0, 0}, true));
  EXPECT_GE(rig.counters().frames.incomplete, 75);
}

TEST(Ports, ASlowFrameStaysOpenWhileAnyOfThemSends) {
  Rig rig(Rig::rules(8, 4, 2));
  for (std::uint32_t packet = 0; packet < 80; ++packet, rig.wait(120ms))
    rig.add({packet / 8, packet % 8, static_cast<std::uint16_t>(packet % 2)});
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 10}}));
}

}  // namespace
}  // namespace headrace::test
