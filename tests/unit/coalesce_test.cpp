// Shows that a lane which coalesces gives the fragments of one which parses every packet in full.
#include <fmt/format.h>

#include "camera_streams.hpp"
#include "config/config.hpp"
#include "engine/lane.hpp"
#include "presets/vita49/vita_counter.hpp"
#include "support.hpp"
#include "wire_streams.hpp"

namespace headrace::test {
namespace {

/// Plays a list of datagrams in bursts of random sizes.
class ListFeed final : public Feed {
 public:
  ListFeed(std::span<const Datagram> datagrams, Pace pace)
      : Feed(MemoryKind::host, 4096), rest_(datagrams), pace_(pace) {}

  bool has_room() override { return true; }
  bool read(Burst& burst) override {
    const std::size_t count = std::min(rest_.size(), random_.between<std::size_t>(1, 300));
    burst.datagrams.assign(rest_.data(), rest_.data() + count);
    rest_ = rest_.subspan(count);
    ring().commit(1);
    return !rest_.empty();
  }
  [[nodiscard]] Pace pace() const override { return pace_; }
  [[nodiscard]] std::string name() const override { return "a list"; }

 private:
  std::span<const Datagram> rest_;
  Pace pace_;
  Random random_{1};
};

/// All that a lane tells the engine, with coalesced fragments taken apart again.
struct LaneOutput {
  std::vector<std::vector<std::uint64_t>> payloads;
  std::vector<Time> times;
  std::vector<bool> begins_fragment;
  std::vector<bool> has_own_id;
  std::uint64_t filtered = 0;
  std::uint64_t malformed = 0;
};

std::vector<std::uint64_t> words_of(const Layout& layout, const Fragment& run, std::size_t index) {
  return {reinterpret_cast<std::uintptr_t>(run.data) + index * run.stride,
          run.id + (layout.has_own_id(run) ? index * layout.numbering().packet_step(run.size) : 0),
          run.position + (layout.has_own_id(run) ? 0 : index * run.size),
          run.epoch,
          run.size,
          run.packets,
          run.sender.key(),
          run.displacement,
          static_cast<std::uint64_t>(run.kind),
          static_cast<std::uint64_t>(run.residence),
          run.flagged ? 1U : 0U};
}

/// Checks that the short cuts through a tile arrive where its ranges are.
void expect_consistent(Fragment tile) {
  std::uint32_t last = 0;
  const std::uint32_t expected_last = tile.last_sent_position();
  Fragment(tile).for_each_range([&](const Fragment& range) {
    last = range.sent_position();
    if (range.packets == 0) return;
    EXPECT_EQ(std::tie(tile.data, tile.position, tile.displacement),
              std::tie(range.data, range.position, range.displacement));
    tile.drop_front(1);
  });
  EXPECT_EQ(last, expected_last);
}

LaneOutput run_lane(const Layout& layout, std::span<const Datagram> datagrams, Feed::Pace pace) {
  Doorbell engine;
  Lane lane(std::make_unique<ListFeed>(datagrams, pace), Parser(layout), 0, engine);
  while (!lane.finished() && lane.take_turn()) {
  }
  LaneOutput output{.filtered = lane.counters().packets.filtered,
                    .malformed = lane.counters().packets.malformed};
  const std::size_t fields = layout.carried_fields().size();
  for (; lane.fragments().size() > 0; lane.fragments().pop(1)) {
    const Fragment& whole = lane.fragments()[0];
    const std::size_t first = output.payloads.size();
    if (whole.is_tile()) expect_consistent(whole);
    whole.for_each_range([&](const Fragment& run) {
      for (std::size_t i = 0; i < run.count; ++i) {
        output.begins_fragment.push_back(output.payloads.size() == first);
        std::vector<std::uint64_t>& payload =
            output.payloads.emplace_back(words_of(layout, run, i));
        const std::size_t set = std::min(i, lane.kept_sets(whole) - 1);
        for (std::size_t field = 0; field < fields; ++field)
          payload.push_back(lane.kept()[set * fields + field]);
        output.times.push_back(run.time);
        output.has_own_id.push_back(layout.has_own_id(run));
      }
    });
    lane.kept().pop(lane.kept_sets(whole) * fields);
  }
  EXPECT_EQ(lane.kept().size(), 0);
  return output;
}

/// The packets of one or two senders as they might lie in a ring, after a wire that loses, repeats,
/// reorders, damages and delays them, each with the probability `harm`.
class Reception {
 public:
  Reception(const Wire& sent, std::uint64_t seed, double harm, std::uint32_t shortest_head)
      : random_(seed), harm_(harm), shortest_head_(shortest_head) {
    const std::size_t slot = std::ranges::max(sent, {}, &WirePacket::size).size() + seed % 3;
    memory_.resize(5 * sent.size() * slot);
    const std::size_t senders = seed % 4 == 3 ? 2 : 1;
    std::array<std::size_t, 2> next{};
    std::size_t sender = 0;
    for (std::byte* to = memory_.data(); next[sender] < sent.size();) {
      const std::size_t index = next[sender] + (harms() ? random_.between(0, 6) - 3ULL : 0);
      const WirePacket& packet = sent[index < sent.size() ? index : 0];
      receive(packet, to, sender);
      // With GRO, packets lie back to back.
      to += (seed % 2 == 0 ? slot : packet.size()) + (harms() ? 1 : 0);
      next[sender] += harms() ? random_.between(0, 20) : 1;
      if (random_.chance(0.05)) sender = (sender + 1) % senders;
    }
  }

  [[nodiscard]] std::span<const Datagram> datagrams() const { return datagrams_; }

 private:
  bool harms() { return random_.chance(harm_); }

  void receive(const WirePacket& packet, std::byte* to, std::size_t sender) {
    std::ranges::copy(packet, to);
    // The same damage to two packets in a row makes them agree with each other.
    if (!random_.chance(0.3) || damage_ == std::byte{}) {
      damaged_at_ = random_.between<std::size_t>(0, random_.chance(0.5) ? 27 : 63);
      damage_ = random_.chance(4 * harm_) ? std::byte{1} << random_.between(0, 7) : std::byte{};
    }
    to[damaged_at_ % packet.size()] ^= damage_;
    time_ += harms() ? random_.between(0, 3000) * 1us : 500ns;
    const std::array host{std::byte{10}, std::byte{}, std::byte{}, std::byte(sender)};
    const Flow flow{{host, 5000}, 0, static_cast<std::uint16_t>(harms() ? 3956 : 4000)};
    Datagram& datagram =
        datagrams_.emplace_back(Bytes{to, packet.size() - (harms() ? 1 : 0)}, time_, flow);
    if (harms()) datagram.head = datagram.head.first(std::min(datagram.size, shortest_head_));
    if (harms()) datagram.residence = Residence::external;
  }

  Random random_;
  double harm_;
  std::uint32_t shortest_head_;
  std::vector<std::byte> memory_;
  std::vector<Datagram> datagrams_;
  Time time_{1h};
  std::size_t damaged_at_ = 0;
  std::byte damage_{};
};

struct WireCase {
  const char* layout;
  /// Makes the packets of a real sender. Without it, they are the test pattern's.
  Wire (*real_sender)() = nullptr;
  std::uint32_t payload = 64;
  const char* shape = "[16, 256]";
};

Wire pattern_wire(const HeaderWriter& writer) {
  Wire wire;
  for (std::uint64_t frame = 0; wire.size() < kWirePackets; ++frame) {
    for (std::size_t piece = 0; piece < writer.pieces().size(); ++piece)
      writer.write(wire.emplace_back(writer.packet_bytes(writer.pieces()[piece])), frame, piece, 7);
  }
  return wire;
}

void expect_same_output(const Layout& layout, std::span<const Datagram> datagrams, bool unharmed) {
  const LaneOutput slow = run_lane(layout, datagrams, Feed::Pace::recorded);
  const LaneOutput fast = run_lane(layout, datagrams, Feed::Pace::blocking);
  ASSERT_EQ(fast.filtered, slow.filtered);
  ASSERT_EQ(fast.malformed, slow.malformed);
  ASSERT_EQ(fast.payloads.size(), slow.payloads.size());
  for (std::size_t i = 0; i < slow.payloads.size(); ++i) {
    std::vector<std::uint64_t> expected = slow.payloads[i];
    // A frame takes its kept fields from its first bytes, so a fragment has only the first
    // packet's.
    if (!fast.has_own_id[i] && !fast.begins_fragment[i] && !layout.spec().code.flips_tiles) {
      const auto first = std::ssize(expected) - std::ssize(layout.carried_fields());
      std::copy_n(fast.payloads[i].begin() + first,
                  layout.carried_fields().size() - layout.spec().agree.size(),
                  expected.begin() + first);
    }
    ASSERT_EQ(fast.payloads[i], expected) << "payload " << i;
    ASSERT_LE(slow.times[i] - fast.times[i], fast.has_own_id[i] ? 10us : Duration(1ms));
  }
  if (unharmed) {
    EXPECT_LT(3 * std::ranges::count(fast.begins_fragment, true), std::ssize(slow.payloads));
  }
}

class Coalescing : public testing::TestWithParam<WireCase> {};

TEST_P(Coalescing, GivesWhatParsingEachPacketGives) {
  const WireCase& wire = GetParam();
  const std::string text = fmt::format(
      "{{source: {{type: generator}}, frame: {{shape: {}, dtype: uint8}}, layout: {{{}}},"
      "test_pattern: {{payload: {}}}}}",
      wire.shape, wire.layout, wire.payload);
  SCOPED_TRACE(text);
  const Config config = Config::of(Setting::parse(text, "test", {}), {});
  const Wire sent =
      wire.real_sender != nullptr ? wire.real_sender() : pattern_wire(config.pattern->writer());
  for (std::uint64_t seed = 0; seed < 8 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const Reception reception(sent, seed,
                              seed == 0  ? 0
                              : seed < 4 ? 0.003
                                         : 0.02,
                              config.layout->max_bytes_read());
    expect_same_output(*config.layout, reception.datagrams(), seed == 0);
  }
}

constexpr auto kWireCases = std::to_array<WireCase>({
    {"preset: dqri, keep: [slot]", nullptr, 8192, "[12, 8192]"},
    {"preset: sls, agree: [bunch_id], keep: [packet]"},
    {"preset: sls, parts: [2, 2], accept: {version: 2}"},
    {"preset: sls, parts: [2, 2], keep: [timestamp]", nullptr, 512, "[32, 1024]"},
    {"preset: sls, parts: [2, 2], agree: [bunch_id]", nullptr, 1024, "[64, 512]"},
    {"preset: sls, parts: [2, 2]", nullptr, 1024, "[32, 1536]"},
    {"preset: sls, parts: [2, 2]", nullptr, 128, "[16, 1536]"},
    {"preset: sls, parts: [2, 1], keep: [packet]", nullptr, 1024, "[64, 256]"},
    {"preset: gvsp", nullptr, 60},
    {"preset: gvsp, keep: [timestamp, packet]", [] { return camera_wire(false); }},
    {"preset: gvsp, agree: [timestamp], accept: {status: 0}", [] { return camera_wire(true); }},
    {"preset: gvsp, keep: [offset]", multi_part_wire},
    {"preset: gvsp, part: 0", multi_part_wire},
    {"preset: spead", nullptr, 60},
    {"preset: spead", [] { return spead2_wire(false); }},
    {"preset: spead, fields: {time: {spead_item: 0x1600}}, agree: [time]",
     [] { return spead2_wire(true); }},
    {"preset: spead, fields: {time: {spead_item: 0x1600}, feed: {spead_item: 0x4101}},"
     "frame_id: time, position: feed * 512 + offset"},
    {"preset: spead, fields: {time: {spead_item: 0x1600}, feed: {spead_item: 0x4101}},"
     "frame_id: time / 4, position: time % 4 * 1024 + feed * 64 + offset, keep: [heap]"},
    {"preset: vita49, keep: [seconds, fraction, count]"},
    {"preset: vita49, streams: [4, 5]"},
    {"preset: vita49, clock: {sample_rate: 9000}",
     [] { return radio_wire(Radio::counts_samples); }},
    {"preset: vdif, frames_per_second: 100"},
    {"preset: vdif, frames_per_second: 7, threads: [3, 1], vtp: true, keep: [sequence]", nullptr,
     64, "[2, 2048]"},
    {"preset: vdif, frames_per_second: 7", nullptr, 64, "[64]"},
    {"preset: vita49, keep: [fraction]", [] { return radio_wire(Radio::counts_samples); }},
    {"preset: vita49", [] { return radio_wire(Radio::rounds_picoseconds); }},
    {"preset: vita49", [] { return radio_wire(Radio::has_no_clock); }},
    {"preset: rfc4175, pgroup: [4, 2], keep: [sequence]"},
    {"preset: rfc4175, pgroup: [4, 2]", nullptr, 64, "[64, 32]"},
    {"preset: rfc4175, pgroup: [4, 2], agree: [field]", [] { return interlaced_wire(false); }},
    {"preset: rfc4175, pgroup: [4, 2]", [] { return interlaced_wire(true); }},
    {"fields: {kind: {at: 0, type: u8}, frame: {at: 1, type: u16be}, row: {at: 3, type: u8},"
     "half: {at: 4, type: u8}, tag: {at: 5, type: u8, skips_zero: true}, size: {at: 6, type: u8}},"
     "accept: {kind: [3, 7]}, keep: [tag], frame_id: frame, position: row * 128 + half * 64,"
     "payload: {at: 8, size: size}"},
    {"fields: {count: {at: 0, type: u16le}}, frame_id: count / 64, position: count % 64 * 64,"
     "payload: {at: 2}"},
    {"fields: {count: {at: 0, type: u8}, tag: {at: 1, type: u16le}, run: {at: 3, type: u8}},"
     "sequence: count, keep: [tag], agree: [run], payload: {at: 4}"},
    {"preset: sls, parts: [2, 1], keep: [{max: packet}]", nullptr, 1024, "[64, 256]"},
    {"fields: {count: {at: 0, type: u16le}, flags: {at: 2, type: u8}}, frame_id: count / 64,"
     "position: count % 64 * 64, keep: [{or: flags}], payload: {at: 4}"},
    {"fields: {tag: {at: 0, type: u8}}, sequence: arrival, keep: [tag], payload: {at: 4}"},
    {"fields: {frame: {at: 0, type: u16le}, tag: {at: 2, type: u8}}, frame_id: frame, frame_step: "
     "4,"
     "position: 0, keep: [tag], payload: {at: 4}",
     nullptr, 64, "[64]"},
    {"preset: spead", nullptr, 64, "[64]"},
    {"preset: spead, fields: {time: {spead_item: 0x1600}}, keep: [time, heap]", nullptr, 64,
     "[64]"},
});
INSTANTIATE_TEST_SUITE_P(Formats, Coalescing, testing::ValuesIn(kWireCases));

TEST(VitaCounter, ItsSteadyPartNumbersPacketsAsTheWholeDoes) {
  int steady_steps = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const auto kind = static_cast<vita::Fraction>(seed % 4);
    const std::uint64_t thirds = random.between<std::uint64_t>(1, 3000) * (seed % 3 == 0 ? 3 : 1);
    const std::uint64_t per_second = seed % 5 == 0 ? 1000 * thirds : 1'000'000'000'000;
    vita::Counter whole;
    vita::Counter shortened;
    std::uint64_t jitter = 0;
    for (std::uint64_t packet = 0; packet < 6000; ++packet) {
      if (random.chance(0.003))
        packet += random.between<std::uint64_t>(0, 60) - 10 * std::min(packet / 10, 1UL);
      if (random.chance(jitter == 0 ? 0.002 : 0.05)) jitter = jitter == 0 ? thirds / 9 + 1 : 0;
      const std::uint64_t ticks = packet * thirds / 3 + random.between<std::uint64_t>(0, jitter);
      const vita::Header header{.count = static_cast<unsigned>(packet % 16),
                                .seconds = static_cast<std::uint32_t>(ticks / per_second),
                                .fraction_kind = kind,
                                .fraction = kind == vita::Fraction::none ? 0 : ticks % per_second};
      const std::int64_t expected = whole.number(header);
      auto steady = shortened.steady(header);
      if (!steady || !steady->is_followed_by(header)) {
        ASSERT_EQ(shortened.number(header), expected) << "seed " << seed;
        continue;
      }
      steady->step(header);
      shortened.resume(*steady);
      ASSERT_EQ(steady->number, expected) << "seed " << seed;
      ++steady_steps;
    }
  }
  EXPECT_GT(steady_steps, 100'000);
}

}  // namespace
}  // namespace headrace::test
