#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

using Ids = std::vector<std::uint64_t>;

/// Each behaviour holds for frames of one packet and of several.
class Assembly : public testing::TestWithParam<std::uint32_t> {
 protected:
  static AssemblyRules rules(Numbering numbering = {}) {
    AssemblyRules made = Rig::rules(GetParam());
    made.numbering = numbering;
    return made;
  }
};

INSTANTIATE_TEST_SUITE_P(Packets, Assembly, testing::Values(1, 2, 16, 300),
                         testing::PrintToStringParamName());

TEST_P(Assembly, FramesThatSwapAtTheWrapOrAtHalfRangeAreUnwrapped) {
  for (const std::uint64_t lowest : {0, 1}) {
    for (const std::uint64_t edge : {128, 256, 256 + 255}) {
      Rig rig(rules({.lowest = lowest, .period = 256 - lowest}));
      rig.frames(120, edge - 1);
      rig.frames(edge, edge + 1);
      rig.frames(edge - 1, edge);
      rig.frames(edge + 1, edge + 20);
      rig.finish();
      EXPECT_EQ(rig.ids(), runs({{120, edge + 20}}));
      EXPECT_EQ(rig.counters().restarts, 0);
    }
  }
}

TEST_P(Assembly, TheFirstFramesMaySwapEvenAcrossTheWrap) {
  Rig rig(rules({.period = 65536}));
  rig.frames(65536, 65538);
  rig.frames(65535, 65536);
  rig.frames(65538, 65550);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{65535, 65550}}));
}

TEST_P(Assembly, AnyStartAndAConfirmedJumpAreFollowed) {
  const std::uint64_t start = 0xfedcba9876543210;
  Rig rig(rules());
  rig.frames(start, start + 10);
  rig.frames(start + 1'000'000, start + 1'000'010);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{start, start + 10}, {start + 1'000'000, start + 1'000'010}}));
  EXPECT_EQ(rig.counters().frames.missing, 999'990);
  EXPECT_EQ(rig.counters().restarts, 0);
}

TEST_P(Assembly, ARestartIsFollowedWithoutLoss) {
  for (const std::uint64_t length : {10, 50, 400}) {
    for (const Duration pause : {0s, 1s}) {
      Rig rig(rules());
      rig.frames(0, length);
      rig.wait(pause);
      rig.frames(0, 20, 0, 2);
      rig.finish();
      ASSERT_EQ(rig.ids(), runs({{0, length}, {0, 20}})) << length;
      EXPECT_EQ(rig.counters().restarts, 1);
      EXPECT_EQ(rig.delivered()[length - 1].info.restarts, 0);
      EXPECT_EQ(rig.delivered()[length].info.restarts, 1);
    }
  }
}

TEST_P(Assembly, ARestartFromTheCountersUpperHalfIsNoJump) {
  Rig rig(rules({.lowest = 1, .period = 65535}));
  rig.frames(40000, 40010);
  rig.frames(1, 11);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{40000, 40010}, {1, 11}}));
  EXPECT_EQ(rig.counters().restarts, 1);
  EXPECT_EQ(rig.counters().frames.missing, 0);
}

TEST_P(Assembly, ANewEpochIsARestartAndTheOldOnesLatePacketsAreNot) {
  Rig rig(rules());
  rig.frames(0, 10, 7);
  rig.frames(10, 20, 8);
  rig.frames(10, 15, 7);
  rig.frames(20, 25, 8);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 25}}));
  EXPECT_EQ(rig.counters().restarts, 1);
  EXPECT_EQ(rig.packets().late, 5 * GetParam());
}

TEST_P(Assembly, LoneFarOffIdsAreStraysWhereverTheyCome) {
  Rig rig(rules());
  rig.add({77'000'000});
  rig.frames(5000, 5010);
  rig.add({~std::uint64_t{0} / 2});
  rig.add({3});
  rig.add({5010, 0, 0, 99});
  rig.frames(5010, 5020);
  rig.add({9000});
  rig.wait(1s);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{5000, 5020}}));
  EXPECT_EQ(rig.packets().stray, 5);
  EXPECT_EQ(rig.counters().frames.missing + rig.counters().restarts, 0);
}

TEST_P(Assembly, OneOutlierRepeatedProvesNothing) {
  Rig rig(rules());
  rig.frames(0, 10);
  for (int i = 0; i < 1000; ++i) rig.add({123456});
  rig.frames(10, 30);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 30}}));
  EXPECT_EQ(rig.packets().stray, 1000);
}

TEST_P(Assembly, FramesSentTwiceAreDuplicates) {
  Rig rig(rules());
  for (std::uint64_t id = 0; id < 30; ++id) {
    rig.frames(id, id + 1);
    rig.frames(id, id + 1);
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 30}}));
  EXPECT_EQ(rig.packets().duplicate + rig.packets().late, 30 * GetParam());
  EXPECT_EQ(rig.counters().restarts, 0);
}

TEST_P(Assembly, WholeFramesThatComeLateAreNoRestart) {
  Rig rig(rules());
  rig.frames(0, 3);
  rig.frames(8, 40);
  rig.frames(3, 8);
  rig.frames(40, 60);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 3}, {8, 60}}));
  EXPECT_EQ(rig.packets().late, 5 * GetParam());
  EXPECT_EQ(rig.counters().frames.missing, 5);
}

TEST_P(Assembly, ASlowStreamIsFollowedThroughAJumpAndARestart) {
  Rig rig(rules());
  const Ids ids = runs({{0, 5}, {900, 905}, {0, 5}});
  for (const std::uint64_t id : ids) {
    rig.frames(id, id + 1);
    rig.wait(1s);
  }
  EXPECT_EQ(rig.ids(), ids);
  rig.finish();
}

TEST_P(Assembly, UnevenStepsCountNothingMissing) {
  Rig rig(rules({.period = std::uint64_t{1} << 32U, .step = 0}));
  Random random(1);
  Ids ids{4'294'900'000};
  while (ids.size() < 50) ids.push_back(ids.back() + random.between(1500, 9000));
  ids.back() += 50'000'000;
  for (std::size_t i = 0; i < 5; ++i) ids.push_back(ids.back() + 3000);
  for (const std::uint64_t id : ids) rig.frames(id, id + 1);
  rig.finish();
  EXPECT_EQ(rig.ids(), ids);
  EXPECT_EQ(rig.counters().frames.missing + rig.counters().restarts, 0);
}

TEST_P(Assembly, AFixedStepCountsWhatIsMissing) {
  Rig rig(rules({.step = 4096}));
  for (const std::uint64_t frame : {1, 2, 3, 6, 7}) rig.frames(frame * 4096, frame * 4096 + 1);
  rig.finish();
  EXPECT_EQ(rig.ids().size(), 5);
  EXPECT_EQ(rig.counters().frames.missing, 2);
}

TEST(FourPackets, ADuplicateNeverCompletesAFrame) {
  Rig rig(Rig::rules(4));
  for (const std::uint32_t index : {0, 1, 2, 2, 1}) rig.add({0, index});
  rig.finish();
  EXPECT_EQ(rig.counters().frames.incomplete, 1);
  EXPECT_EQ(rig.packets().duplicate, 2);
}

TEST(FourPackets, OneLostPacketHoldsTheStreamForAWindowAndNoLonger) {
  Rig rig(Rig::rules(4));
  rig.frames(0, 10);
  for (const std::uint32_t index : {0, 1, 3}) rig.add({10, index});
  rig.frames(11, 14);
  EXPECT_EQ(rig.ids(), runs({{0, 10}}));
  rig.frames(14, 15);
  EXPECT_EQ(rig.ids(), runs({{0, 10}, {11, 15}}));
}

TEST(FourPackets, TheTimeoutRunsFromAFramesLatestPacket) {
  AssemblyRules rules = Rig::rules(4);
  rules.incomplete = Incomplete::deliver;
  Rig rig(rules);
  rig.frames(0, 10);
  for (const std::uint32_t index : {0, 3}) {
    rig.add({10, index});
    rig.wait(199ms);
  }
  EXPECT_EQ(rig.ids().size(), 10);
  rig.wait(1ms);
  ASSERT_EQ(rig.ids().size(), 11);
  EXPECT_EQ(rig.delivered().back().info.missing, (std::vector<ByteRange>{{8, 16}}));
  rig.add({10, 1});
  rig.finish();
  EXPECT_EQ(rig.packets().late, 1);
}

TEST(FourPackets, AnOutlierJustAheadClosesNothing) {
  Rig rig(Rig::rules(4));
  rig.frames(0, 10);
  rig.add({10, 0});
  rig.add({22, 0});
  for (const std::uint32_t index : {1, 2, 3}) rig.add({10, index});
  for (std::uint64_t id = 11; id < 15; ++id) {
    rig.wait(1s);
    rig.frames(id, id + 1);
  }
  EXPECT_EQ(rig.ids(), runs({{0, 15}}));
}

/// Sends frames 1 to 4, one packet with the id `early`, a pause, and the frames up to 30.
auto with_an_early_packet(std::uint64_t early, Duration pause, std::uint16_t lines) {
  Rig rig(Rig::rules(4));
  rig.split_packets(lines);
  rig.frames(1, 5);
  rig.add({.id = early, .fill = 9});
  rig.wait(pause);
  rig.frames(5, 30);
  rig.finish();
  const PacketCounts packets = rig.packets();
  return std::tuple(rig.ids(), rig.counters().restarts, packets.stray, packets.late);
}

TEST(FourPackets, ALoneEarlyPacketBeforeAPauseCostsNoFrame) {
  for (const std::uint64_t early : {6, 8, 15, 25})
    EXPECT_EQ(with_an_early_packet(early, 300ms, 1), std::tuple(runs({{1, 30}}), 0, 1, 0)) << early;
}

TEST(FourPackets, ALoneEarlyPacketCountsOnceHoweverManyLinesItHas) {
  for (const Duration pause : {0ms, 300ms}) {
    for (std::uint64_t early = 6; early < 28; ++early)
      EXPECT_EQ(with_an_early_packet(early, pause, 4), with_an_early_packet(early, pause, 1))
          << early;
  }
}

TEST(FourPackets, ARestartNeverFillsTheOldRunsHoles) {
  AssemblyRules rules = Rig::rules(4, 32);
  rules.incomplete = Incomplete::deliver;
  Rig rig(rules);
  rig.add({0, 0});
  rig.add({0, 1});
  rig.frames(1, 10);
  rig.frames(0, 10, 0, 2);
  rig.finish();
  ASSERT_EQ(rig.ids(), runs({{0, 10}, {0, 10}}));
  EXPECT_FALSE(rig.delivered()[0].info.complete());
  EXPECT_EQ(rig.delivered()[10].bytes, std::vector<std::uint8_t>(32, 2));
}

TEST(FourPackets, ARestartsFirstPacketDoesNotCompleteTheOldFirstFrame) {
  Rig rig(Rig::rules(4, 32));
  for (const std::uint32_t index : {1, 2, 3}) rig.add({0, index});
  rig.frames(1, 10);
  rig.frames(0, 10, 0, 2);
  rig.finish();
  ASSERT_EQ(rig.ids(), runs({{1, 10}, {0, 10}}));
  EXPECT_EQ(rig.delivered()[9].bytes, std::vector<std::uint8_t>(32, 2));
}

TEST(FourPackets, SingleShotsWithOneIdAreFollowedAfterALoss) {
  Rig rig(Rig::rules(4));
  for (const std::uint32_t index : {0, 1, 3}) rig.add({0, index});
  for (int shot = 0; shot < 5; ++shot) {
    rig.wait(5s);
    rig.frames(0, 1);
  }
  rig.finish();
  EXPECT_EQ(rig.ids(), Ids(5, 0));
}

TEST(FourPackets, ScatteredStraysAndOneStaleFrameAreNoJump) {
  Rig rig(Rig::rules(4));
  rig.frames(0, 10);
  for (std::uint32_t index = 0; index < 4; ++index) {
    rig.add({10, index});
    rig.add({(1U << 24U) + 10 + index, index});
  }
  rig.frames(1'000'000'000, 1'000'000'001);
  rig.frames(11, 20);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 20}}));
  EXPECT_EQ(rig.packets().stray, 8);
}

TEST(FourPackets, TheFirstTwoFramesSentAgainAreNoRestart) {
  Rig rig(Rig::rules(4));
  rig.frames(0, 100);
  rig.frames(0, 2);
  rig.frames(100, 110);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 110}}));
}

TEST(FourPackets, AfterASilenceAJumpAcrossTheWrapIsARestart) {
  AssemblyRules rules = Rig::rules(4);
  rules.numbering.period = 65536;
  Rig rig(rules);
  rig.frames(40000, 40010);
  rig.wait(5s);
  rig.frames(30, 40);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{40000, 40010}, {30, 40}}));
}

TEST(OnePacket, AnOutlierBeforeAPauseMakesNoOtherFrameLate) {
  Rig rig(Rig::rules(1, 32));
  rig.frames(0, 100);
  rig.add({130});
  rig.wait(1s);
  rig.frames(100, 200);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 200}}));
}

// No frame of a healthy stream may wait, apart from the first ones, and nothing is a restart.
TEST_P(Assembly, HealthyStreamsAreDeliveredAtOnce) {
  for (const Duration interval : {Duration{16ms}, Duration{1s}}) {
    for (const std::uint64_t step : {0, 1}) {
      Rig rig(rules({.step = step}));
      for (std::uint64_t frame = 0; frame < 100; ++frame, rig.wait(interval)) {
        const std::uint64_t id = step == 0 ? frame * 3003 / 2 : frame;
        rig.frames(id, id + 1);
        if (frame >= 20) {
          ASSERT_EQ(rig.ids().size(), frame + 1) << step;
        }
      }
      EXPECT_EQ(rig.counters().restarts, 0);
    }
  }
}

TEST(FourPackets, ASlowStreamWhoseIdsStepCountsThemAsMissing) {
  Rig rig(Rig::rules(4));
  for (std::uint64_t id = 0; id < 1000; id += 100, rig.wait(1s)) rig.frames(id, id + 1);
  rig.finish();
  EXPECT_EQ(rig.counters().frames.missing, 9 * 99);
  EXPECT_EQ(rig.counters().restarts, 0);
}

TEST(Notices, LimitAFrameWhetherTheyComeBeforeItsPayloadsOrAfter) {
  AssemblyRules rules = Rig::rules(2);
  rules.incomplete = Incomplete::deliver;
  Rig rig(rules);
  const auto frame = [&](std::uint64_t id) {
    for (const std::uint32_t index : {0, 1})
      rig.add({.id = id, .index = index, .kind = Fragment::Kind::provisional});
  };
  frame(0);
  rig.notice(0, 4);
  rig.notice(1, 0);
  for (std::uint64_t id = 1; id < 10; ++id) frame(id);
  EXPECT_EQ(rig.ids(), runs({{0, 9}}));
  rig.notice(9, 16);
  ASSERT_EQ(rig.ids(), runs({{0, 10}}));
  EXPECT_EQ(rig.delivered()[0].info.missing, (std::vector<ByteRange>{{4, 12}}));
  EXPECT_EQ(rig.delivered()[1].info.missing, (std::vector<ByteRange>{{0, 16}}));
  EXPECT_EQ(rig.counters().frames.complete, 8);
}

TEST(Coverage, AnElementThatArrivedInPartIsMissing) {
  Coverage coverage;
  coverage.add(9, 10);
  coverage.add(0, 5);
  coverage.add(13, 20);
  EXPECT_EQ(coverage.holes(24, 4), (std::vector<ByteRange>{{4, 12}, {20, 4}}));
}

}  // namespace
}  // namespace headrace::test
