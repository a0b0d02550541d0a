#include "assembly_rig.hpp"

#include <gmock/gmock.h>

namespace headrace::test {
namespace {

using Numbers = std::vector<std::uint64_t>;

/// The timeout is a minute, so no frame here closes by it unless the test waits that long.
AssemblyRules triggered_rules(std::uint32_t packets, std::uint32_t ports = 1,
                              Grace grace = kUsualGrace) {
  AssemblyRules rules = Rig::rules(packets, 32, ports);
  rules.timeout = 1min;
  rules.grace = grace;
  return rules;
}

class FirstFrame : public testing::TestWithParam<std::uint32_t> {};

INSTANTIATE_TEST_SUITE_P(Packets, FirstFrame, testing::Values(1, 2, 16),
                         testing::PrintToStringParamName());

TEST_P(FirstFrame, ClosesAfterTheGraceAtTheStartAfterARestartAndAfterAPause) {
  for (const Grace grace : {kUsualGrace, kLowLatencyGrace}) {
    Rig rig(triggered_rules(GetParam(), 1, grace));
    Numbers expected;
    for (const std::uint64_t id : {700, 700, 705, 706, 0}) {
      rig.frames(id, id + 1);
      const bool lone_beyond_gap = id == 705 && GetParam() == 1;
      rig.wait(lone_beyond_gap ? 1min : kUsualGrace.reordered);
      expected.push_back(id);
      EXPECT_EQ(rig.ids(), expected);
      rig.wait(2min);
    }
    rig.finish();
    EXPECT_EQ(rig.counters().restarts, 2);
    EXPECT_EQ(rig.counters().frames.missing, 4);
  }
}

TEST_P(FirstFrame, WaitsForAnEarlierOneThatWasOvertaken) {
  Rig rig(triggered_rules(GetParam()));
  rig.frames(701, 702);
  rig.wait(kUsualGrace.reordered - 1ms);
  rig.frames(700, 701);
  rig.finish();
  EXPECT_EQ(rig.ids(), (Numbers{700, 701}));
}

TEST_P(FirstFrame, OfACountedStreamClosesAfterTheGrace) {
  for (const auto counts : {Numbering::Counts::packets, Numbering::Counts::nothing}) {
    AssemblyRules rules = triggered_rules(GetParam());
    rules.numbering.counts = counts;
    Rig rig(rules);
    for (std::uint64_t packet = 0; packet < GetParam(); ++packet) rig.add({500 + packet});
    rig.wait(kUsualGrace.reordered);
    EXPECT_EQ(rig.counters().frames.complete, 1);
  }
}

TEST_P(FirstFrame, WithUnevenStepsSoDoesTheSecond) {
  AssemblyRules rules = triggered_rules(GetParam());
  rules.numbering.step = 0;
  Rig rig(rules);
  for (const std::uint64_t id : {9000, 12600}) {
    rig.frames(id, id + 1);
    rig.wait(kUsualGrace.reordered);
  }
  EXPECT_EQ(rig.ids(), (Numbers{9000, 12600}));
}

TEST_P(FirstFrame, OfModulesClosesOnceNoRivalHasShownItself) {
  Rig rig(triggered_rules(2 * GetParam(), 2, kLowLatencyGrace));
  for (std::uint32_t index = 0; index < 2 * GetParam(); ++index) {
    const auto port = static_cast<std::uint16_t>(index / GetParam());
    rig.add(
        {.id = 700, .index = index, .port = port, .host = static_cast<std::uint16_t>(port + 1)});
  }
  EXPECT_EQ(rig.ids(), Numbers{});
  rig.wait(5ms);
  EXPECT_EQ(rig.ids(), Numbers{700});
}

TEST(TriggeredFrame, ClosesWithItsLastPacketForLowLatency) {
  Rig rig(triggered_rules(4, 1, kLowLatencyGrace));
  rig.frames(700, 701);
  EXPECT_EQ(rig.ids(), Numbers{700});
}

TEST(TriggeredFrame, ThatMayOverrunWaitsForTheGraceEvenIfItsIdIsTheNext) {
  AssemblyRules rules = triggered_rules(4);
  rules.may_overrun = true;
  Rig rig(rules);
  rig.frames(0, 20);
  rig.wait(1min);
  rig.frames(20, 21);
  EXPECT_EQ(rig.ids(), runs({{0, 20}}));
  rig.wait(kUsualGrace.reordered);
  rig.frames(21, 22);
  EXPECT_EQ(rig.ids(), runs({{0, 22}}));
}

TEST(TriggeredFrame, WithAFarOffIdClosesAfterTheGrace) {
  Rig rig(triggered_rules(4));
  rig.frames(700, 701);
  rig.wait(2min);
  rig.frames(9000, 9001);
  rig.wait(kUsualGrace.reordered);
  EXPECT_EQ(rig.ids(), (Numbers{700, 9000}));
}

TEST(TriggeredFrame, WaitsLongerForAPortThatHasHadNoPacket) {
  for (const Grace grace : {kUsualGrace, kLowLatencyGrace}) {
    Rig rig(triggered_rules(4, 2, grace));
    for (std::uint32_t index = 0; index < 4; ++index) rig.add({701, index, 1});
    rig.wait(grace.lagging - 1ms);
    rig.frames(700, 701);
    rig.wait(grace.reordered);
    EXPECT_EQ(rig.ids(), (Numbers{700, 701}));
  }
}

TEST(TriggeredFrame, WaitsForAPortWhosePacketsAreStillQueued) {
  Rig rig(triggered_rules(4, 2));
  rig.frames(701, 702);
  rig.set_clock(0, 10s);
  EXPECT_EQ(rig.ids(), Numbers{});
  rig.set_clock(1, kUsualGrace.lagging);
  EXPECT_EQ(rig.ids(), Numbers{701});
}

TEST(TriggeredFrame, WithTheLowestIdNeedNotWaitForOtherPorts) {
  Rig rig(triggered_rules(4, 2, kLowLatencyGrace));
  rig.frames(0, 1);
  EXPECT_EQ(rig.ids(), Numbers{0});
}

TEST(TriggeredFrame, WaitsForItsTrailer) {
  Rig rig(triggered_rules(4, 1, kLowLatencyGrace));
  for (std::uint32_t index = 0; index < 4; ++index)
    rig.add({.id = 700, .index = index, .kind = Fragment::Kind::provisional});
  rig.wait(1s);
  EXPECT_EQ(rig.ids(), Numbers{});
  rig.notice(700, 4 * Rig::kPayload);
  EXPECT_EQ(rig.ids(), Numbers{700});
}

TEST(TriggeredFrame, ThatLacksAPacketStaysOpen) {
  Rig rig(triggered_rules(5, 1, kLowLatencyGrace));
  for (std::uint32_t index = 0; index < 4; ++index) rig.add({700, index});
  rig.wait(1s);
  rig.add({700, 4});
  EXPECT_EQ(rig.counters().frames.complete, 1);
}

TEST(TriggeredFrame, ThatTheNextRunOrARivalFillsIsNotComplete) {
  for (const std::uint16_t host : {1, 2}) {
    Rig rig(triggered_rules(8, 1, kLowLatencyGrace));
    for (std::uint32_t index = 1; index < 8; ++index) rig.add({.index = index, .host = 1});
    for (std::uint32_t index = 0; index < 8; ++index) {
      rig.add({.index = index, .fill = 2, .host = host});
      rig.wait(250ms);
    }
    rig.finish();
    for (const Rig::Frame& frame : rig.delivered()) EXPECT_THAT(frame.bytes, testing::Each(2));
    EXPECT_EQ(rig.counters().frames.incomplete, 1);
  }
}

TEST(TriggeredFrame, OfOnePacketWithACorruptIdCostsNoOtherFrame) {
  Rig rig(triggered_rules(1));
  rig.frames(0, 10);
  rig.wait(2min);
  rig.frames(25, 26);
  rig.wait(1s);
  rig.frames(11, 25);
  rig.finish();
  EXPECT_EQ(rig.ids(), runs({{0, 10}, {11, 26}}));
}

}  // namespace
}  // namespace headrace::test
