#include "assembly_rig.hpp"

namespace headrace::test {
namespace {

AssemblyRules counted(std::uint32_t frame_bytes, std::optional<std::uint64_t> origin = {}) {
  AssemblyRules rules = Rig::rules(1);
  rules.frame_bytes = frame_bytes;
  rules.incomplete = Incomplete::deliver;
  rules.numbering = {.counts = Numbering::Counts::packets, .period = 16, .origin = origin};
  return rules;
}

TEST(CountedPackets, AreCutIntoFramesEvenWhereTheyStraddleThem) {
  Rig rig(counted(20));
  std::vector<std::uint8_t> expected;
  for (std::uint8_t packet = 1; packet <= 50; ++packet) {
    if (packet != 30) rig.add({.id = (packet + 6U) % 16, .fill = packet});
    expected.insert(expected.end(), Rig::kPayload, packet != 30 ? packet : 0);
  }
  rig.finish();
  std::vector<std::uint8_t> stream;
  for (const Rig::Frame& frame : rig.delivered())
    stream.insert(stream.end(), frame.bytes.begin(), frame.bytes.end());
  EXPECT_EQ(stream, expected);
  EXPECT_EQ(rig.ids(), runs({{0, 20}}));
  EXPECT_EQ(rig.counters().frames.incomplete, 1);
}

TEST(CountedPackets, StartAtTheOrigin) {
  Rig rig(counted(32, 5));
  for (std::uint8_t packet = 1; packet < 13; ++packet) rig.add({.id = packet, .fill = packet});
  rig.finish();
  ASSERT_EQ(rig.ids(), (std::vector<std::uint64_t>{0, 1}));
  EXPECT_EQ(rig.delivered()[0].bytes.front(), 5);
  EXPECT_EQ(rig.packets().late, 4);
}

TEST(CountedPackets, AShortLastOneIsDataButNoOtherIs) {
  for (const bool by_arrival : {false, true}) {
    AssemblyRules rules = counted(20);
    if (by_arrival) rules.numbering = {.counts = Numbering::Counts::nothing};
    Rig rig(rules);
    for (int run = 0; run < 2; ++run) {
      for (std::uint8_t packet = 0; packet < 7; ++packet) {
        if (packet == 4) rig.add({.id = packet, .fill = 9, .size = 4});
        rig.add({.id = packet});
      }
      rig.add({.id = 7, .size = 4});
      rig.wait(1s);
    }
    EXPECT_EQ(rig.counters().frames.complete, 6);
    rig.finish();
    EXPECT_EQ(rig.packets().malformed, 2);
    for (const Rig::Frame& frame : rig.delivered())
      EXPECT_EQ(frame.bytes, std::vector<std::uint8_t>(20, 1));
  }
}

TEST(CountedPackets, ACounterThatGoesOnAfterAShortLastOneBeginsAFrame) {
  Rig rig(counted(20, 0));
  for (std::uint8_t packet = 0; packet < 32; ++packet) {
    const bool last = packet % 8 == 7;
    rig.add({.id = packet % 16U,
             .fill = static_cast<std::uint8_t>(1 + packet / 8),
             .size = last ? std::uint16_t{4} : Rig::kPayload});
    if (last) rig.wait(1s);
  }
  rig.finish();
  ASSERT_EQ(rig.delivered().size(), 12);
  for (std::size_t frame = 0; frame < 12; ++frame)
    EXPECT_EQ(rig.delivered()[frame].bytes, std::vector<std::uint8_t>(20, 1 + frame / 3));
}

TEST(CountedPackets, ByArrivalAPauseInAFrameCostsThatFrameAndAWarning) {
  AssemblyRules rules = Rig::rules(4);
  rules.numbering.counts = Numbering::Counts::nothing;
  Rig rig(rules);
  for (std::uint8_t packet = 0; packet < 40; ++packet) {
    if (packet == 8 || packet == 18) rig.wait(1s);
    rig.add({.fill = static_cast<std::uint8_t>(1 + packet / 4)});
    ASSERT_EQ(rig.warnings().size(), packet >= 18 ? 1 : 0);
  }
  rig.finish();
  ASSERT_EQ(rig.ids(), runs({{0, 4}, {5, 10}}));
  EXPECT_EQ(rig.delivered().back().bytes, std::vector<std::uint8_t>(32, 10));
}

}  // namespace
}  // namespace headrace::test
