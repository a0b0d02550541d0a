#include "pattern/head_writer.hpp"

#include "config/config.hpp"
#include "support.hpp"

namespace headrace::test {
namespace {

constexpr std::size_t kPacketStride = 9024;

std::vector<std::byte> packets_of_frame(const PatternPackets& packets, std::uint64_t frame) {
  std::vector<std::byte> memory(kPacketStride * packets.writer().pieces().size());
  for (std::size_t piece = 0; piece < packets.writer().pieces().size(); ++piece) {
    std::byte* const start = &memory[piece * kPacketStride];
    const auto packet = packets.make(start, frame, piece, 7);
    std::ranges::copy(packet.body, start + packet.head_bytes);
  }
  return memory;
}

TEST(HeadWriter, RewritesPacketsToWhatMakingThemGives) {
  struct Case {
    const char* layout;
    std::uint32_t payload;
    std::uint32_t line_bytes = 8192;
  };
  for (const auto& [layout, payload, line_bytes] : std::vector<Case>{
           {"preset: dqri", 8192},
           {"preset: sls", 1024},
           {"preset: gvsp", 1023},
           {"preset: gvsp, extended: true", 1364},
           {"preset: spead", 1400},
           {"preset: spead, fields: {time: {spead_item: 0x1600}, feed: {spead_item: 0x4101}},"
            "frame_id: time, position: feed * 8192 + offset",
            1024},
           {"fields: {count: {at: 0, type: u32be}}, byte_offset: count, payload: {at: 4}", 1000},
           {"preset: vita49", 1100, 2200},
           {"preset: vita49, streams: [4, 5, 6]", 1024},
           {"preset: rfc4175, pgroup: [5, 2]", 1150, 4600},
           {"fields: {count: {at: 1, type: u16le}}, sequence: count, payload: {at: 5}", 1024},
           {"fields: {count: {at: 0, type: u32be}}, frame_id: count / 24,"
            "position: count % 24 * 1024, payload: {at: 4}",
            1024}}) {
    SCOPED_TRACE(layout);
    const std::string text = fmt::format(
        "{{source: {{type: generator}}, frame: {{shape: [3, {}], dtype: uint8}}, layout: {{{}}},"
        "test_pattern: {{payload: {}}}}}",
        line_bytes, layout, payload);
    const Config config = Config::of(Setting::parse(text, "test", {}), {});
    const PatternPackets& packets = *config.pattern;
    HeadWriter heads(packets, 7);
    int rewritten = 0;
    for (const std::uint64_t frame : {1ULL, 255ULL, 2'690ULL, 65'535ULL, 70'000ULL, 1ULL << 33U}) {
      const std::uint64_t later = frame + 5 * packets.period();
      if (packets.phase(frame) != packets.phase(later) || !heads.begin(later)) continue;
      std::vector<std::byte> old = packets_of_frame(packets, frame);
      heads.write(old.data(), kPacketStride, 0, 1);
      heads.write(&old[kPacketStride], kPacketStride, 1, packets.writer().pieces().size() - 1);
      ASSERT_TRUE(old == packets_of_frame(packets, later)) << "frame " << later;
      ++rewritten;
    }
    EXPECT_GE(rewritten, 4);
  }
}

}  // namespace
}  // namespace headrace::test
