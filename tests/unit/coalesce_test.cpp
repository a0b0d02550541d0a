// Compares each short cut for consecutive packets with the full computation that it replaces.
#include "layout/coalesce.hpp"

#include "config/config.hpp"
#include "layout/parser.hpp"
#include "pattern/head_writer.hpp"
#include "support.hpp"

namespace headrace::test {
namespace {

Config generating(const std::string& layout) {
  const std::string text =
      "{source: {type: generator}, frame: {shape: [256, 256], dtype: uint16}, layout: " + layout +
      "}";
  return Config::of(Setting::parse(text, "test", {}), {});
}

std::string by_rows(const std::string& position) {
  return "{fields: {kind: {at: 0, type: u8}, frame: {at: 1, type: u16be}, row: {at: 3, type: u8},"
         " half: {at: 4, type: u8}}, accept: {kind: 3}, frame_id: frame, payload: {at: 5},"
         " position: '" +
         position + "'}";
}

/// One frame's packets, evenly spaced.
struct FramePackets {
  static constexpr std::size_t kStride = 9000;

  FramePackets(const PatternPackets& packets, std::uint64_t frame)
      : memory(kStride * packets.writer().pieces().size()) {
    for (std::size_t piece = 0; piece < packets.writer().pieces().size(); ++piece) {
      std::byte* const start = &memory[piece * kStride];
      const auto packet = packets.make(start, frame, piece, 7);
      std::ranges::copy(packet.body, start + packet.head_bytes);
      datagrams.emplace_back(Bytes{start, packet.size()}, Time(), Flow{});
    }
  }

  std::vector<std::byte> memory;
  std::vector<Datagram> datagrams;
};

TEST(Coalescer, TakesOnlyWhatParsingWouldHaveCoalesced) {
  for (const std::string& layout :
       {std::string("{preset: dqri}"), by_rows("row * 512"), by_rows("row * 1024 + half * 512")}) {
    const Config config = generating(layout);
    std::size_t followed = 0;
    for (std::uint64_t seed = 0; seed < 200; ++seed) {
      SCOPED_TRACE(layout + ", seed " + std::to_string(seed));
      Random random(seed);
      FramePackets input(*config.pattern, seed);
      auto& datagrams = input.datagrams;
      const auto victim = random.between<std::size_t>(2, datagrams.size() - 1);
      if (random.chance(0.8)) {
        const auto at = random.between<std::size_t>(0, config.layout->header_bytes() - 1);
        input.memory[victim * FramePackets::kStride + at] ^= std::byte{1} << random.between(0, 7);
      } else {
        datagrams[victim] = {datagrams[victim].head.first(datagrams[victim].size - 1), Time(),
                             Flow{}};
      }

      Parser parser(*config.layout);
      std::vector<Fragment> parsed;
      parser.parse(datagrams[0], parsed);
      parser.parse(datagrams[1], parsed);
      Fragment slow = parsed.at(0);
      ASSERT_TRUE(try_coalesce(slow, parsed.at(1)));
      Fragment fast = slow;
      const std::size_t taken = Coalescer(*config.layout).follow(datagrams, fast);
      for (const Datagram& datagram : std::span(datagrams).subspan(2, taken)) {
        ASSERT_EQ(parser.parse(datagram, parsed), ParseResult::fragment);
        ASSERT_TRUE(try_coalesce(slow, parsed.back()));
      }
      ASSERT_EQ(fast.count, slow.count);
      followed += taken;
    }
    // DQRI has a checksum to look at, and the last layout's steps are uneven.
    EXPECT_EQ(followed > 0, layout == by_rows("row * 512")) << layout;
  }
}

TEST(Coalescer, LeavesAForbiddenZeroInAKeptFieldToTheParser) {
  const Config config = generating(
      "{fields: {frame: {at: 0, type: u16be}, row: {at: 2, type: u8}, tag: {at: 3, type: u8,"
      " skips_zero: true}}, keep: [tag], frame_id: frame, position: row * 512, payload: {at: 4}}");
  FramePackets input(*config.pattern, 0);
  for (std::size_t i = 0; i < input.datagrams.size(); ++i)
    input.memory[i * FramePackets::kStride + 3] = i == 7 ? std::byte{0} : std::byte{1};
  Parser parser(*config.layout);
  std::vector<Fragment> parsed;
  parser.parse(input.datagrams[0], parsed);
  parser.parse(input.datagrams[1], parsed);
  ASSERT_TRUE(try_coalesce(parsed.at(0), parsed.at(1)));
  EXPECT_EQ(Coalescer(*config.layout).follow(input.datagrams, parsed[0]), 5);
}

TEST(HeadWriter, RewritesPacketsToWhatMakingThemGives) {
  for (const std::string& layout :
       {std::string("{preset: dqri}"), by_rows("row * 512"), std::string("{preset: spead}"),
        std::string("{preset: vita49}")}) {
    const Config config = generating(layout);
    const PatternPackets& packets = *config.pattern;
    HeadWriter heads(packets, 7);
    int rewritten = 0;
    for (const std::uint64_t frame : {1ULL, 255ULL, 65'535ULL, 70'000ULL, 1ULL << 33U}) {
      const std::uint64_t later = frame + 5 * packets.period();
      if (packets.phase(frame) != packets.phase(later) || !heads.begin(later)) continue;
      FramePackets old(packets, frame);
      for (std::size_t piece = 0; piece < old.datagrams.size(); ++piece)
        heads.write(&old.memory[piece * FramePackets::kStride], piece);
      ASSERT_TRUE(old.memory == FramePackets(packets, later).memory)
          << layout << ", frame " << later;
      ++rewritten;
    }
    if (layout == by_rows("row * 512")) {
      EXPECT_GT(rewritten, 0);
    }
  }
}

}  // namespace
}  // namespace headrace::test
