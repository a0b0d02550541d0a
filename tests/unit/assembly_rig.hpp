#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "assemble/assembler.hpp"
#include "support.hpp"

namespace headrace::test {

/// An assembler whose frames are put together in vectors. A packet's bytes all equal its `fill`.
class Rig final : public FrameSink {
 public:
  static constexpr std::uint16_t kPayload = 8;

  struct Packet {
    std::uint64_t id = 0;
    std::uint32_t index = 0;
    std::uint16_t port = 0;
    std::uint64_t epoch = 0;
    std::uint8_t fill = 1;
    std::uint16_t host = 0;  ///< The sender is 10.0.0.host, or unknown for 0.
    std::uint16_t source_port = 5000;
    std::uint16_t size = kPayload;
    std::uint64_t agreed = 0;
    Fragment::Kind kind = Fragment::Kind::payload;
    Residence residence = Residence::ring;
  };
  struct Frame {
    FrameInfo info;
    std::vector<std::uint8_t> bytes;
  };

  static AssemblyRules rules(std::uint32_t packets, std::uint32_t window = 4,
                             std::uint32_t ports = 1) {
    AssemblyRules made{.frame_bytes = packets * kPayload, .window = window, .ports = ports};
    made.slots = made.min_slots();
    made.grace = kUsualGrace;
    return made;
  }

  explicit Rig(const AssemblyRules& rules) : rules_(rules), assembler_(rules, *this) {}

  /// Has `add` give each packet as this many fragments.
  void split_packets(std::uint16_t lines) { lines_ = lines; }

  bool add(const Packet& packet, bool may_wait = false) {
    const std::vector<std::byte> payload(packet.size, std::byte{packet.fill});
    Fragment fragment = fragment_of(packet, payload.data());
    fragment.size /= lines_;
    const bool taken = assembler_.add(fragment, may_wait);
    fragment.packets = 0;
    for (std::uint16_t line = 1; taken && line < lines_; ++line) {
      fragment.position += fragment.size;
      assembler_.add(fragment);
    }
    offered_ += taken ? 1 : 0;
    return taken;
  }

  /// Says that only the frame's first bytes are valid, as a trailer does.
  void notice(std::uint64_t id, std::uint32_t valid_bytes) {
    assembler_.add(
        {.id = id, .time = clock_, .position = valid_bytes, .kind = Fragment::Kind::valid_bytes});
  }

  /// Adds the packet and those that follow it, either coalesced or one by one. Each packet's kept
  /// field is its fill.
  void add_row(const Packet& first, std::uint16_t count, bool as_coalesced) {
    const auto stride = static_cast<std::uint16_t>(first.size + 3);
    std::vector<std::byte> memory(std::size_t{count} * stride);
    std::vector<std::uint64_t> kept;
    for (Packet packet = first; kept.size() < count; ++packet.fill) {
      std::fill_n(&memory[kept.size() * stride], first.size, std::byte{packet.fill});
      kept.push_back(packet.agreed = packet.fill);
      if (!as_coalesced) add(packet);
      if (rules_.numbering.has_own_id(first.size, rules_.frame_bytes)) {
        packet.id += rules_.numbering.packet_step(kPayload);
      } else {
        ++packet.index;
      }
    }
    if (!as_coalesced) return;
    Fragment coalesced = fragment_of(first, memory.data());
    coalesced.count = count;
    coalesced.stride = stride;
    coalesced.kept = kept.data();
    assembler_.add_coalesced(coalesced, false);
    offered_ += count;
  }

  /// Adds packets of two lines each to a frame that is two tiles side by side, either coalesced or
  /// line by line. `first.index` is the packet's number in its tile, and the left tile is flipped.
  void add_to_tile(const Packet& first, std::uint32_t column, std::uint16_t count,
                   bool as_coalesced) {
    constexpr std::uint16_t kLine = kPayload / 2;
    constexpr std::uint16_t kStride = kPayload + 3;
    const std::uint32_t lines = rules_.frame_bytes / (2 * kLine);
    std::vector<std::byte> memory(std::size_t{count} * kStride);
    for (std::size_t i = 0; i < memory.size(); ++i)
      memory[i] = std::byte(1 + (first.fill + i) % 255);
    const auto line = [&](std::uint32_t number) {
      Fragment made = fragment_of(first, &memory[number / 2 * kStride + number % 2 * kLine]);
      const std::uint32_t sent = 2 * first.index + number;
      made.position = ((column == 0 ? lines - 1 - sent : sent) * 2 + column) * kLine;
      made.displacement = made.position - (column * lines + sent) * kLine;
      made.size = kLine;
      made.packets = number % 2 == 0 ? 1 : 0;
      return made;
    };
    offered_ += count;
    for (std::uint32_t number = 0; !as_coalesced && number < 2U * count; ++number)
      assembler_.add(line(number));
    if (!as_coalesced) return;
    Fragment tile = line(0);
    tile.size = kPayload;
    tile.count = count;
    tile.stride = kStride;
    tile.tiles_across = column == 0 ? -2 : 2;
    tile.line_bytes = kLine;
    assembler_.add_coalesced(tile, false);
  }

  /// Adds the whole frames from `first` up to, but not including, `end`.
  void frames(std::uint64_t first, std::uint64_t end, std::uint64_t epoch = 0,
              std::uint8_t fill = 1) {
    for (std::uint64_t id = first; id < end; ++id) {
      for (std::uint32_t index = 0; index < rules_.frame_bytes / kPayload; ++index) {
        add({rules_.numbering.wrap(id), index, 0, epoch, fill});
      }
    }
  }

  void end(std::uint16_t port) { assembler_.end(port); }
  void wait(Duration duration) { assembler_.advance(clock_ += duration); }
  /// Moves one port's clock alone, as its thread does. The next packet arrives at that time.
  void set_clock(std::uint16_t port, Duration since_start) {
    assembler_.advance(port, clock_ = kStart + since_start);
  }
  void set_clocks(Duration since_start) { assembler_.advance(clock_ = kStart + since_start); }

  /// Ends the stream, and checks that every packet was counted once and every slot was returned.
  void finish() {
    assembler_.finish();
    PacketCounts counts = packets();
    counts.received = offered_;
    EXPECT_TRUE(counts.balanced());
    EXPECT_TRUE(open_.empty());
  }

  [[nodiscard]] AssemblyCounters counters() const { return assembler_.counters(); }
  [[nodiscard]] PacketCounts packets() const {
    PacketCounts sum;
    for (const PortCounters& port : counters().ports) sum += port.packets;
    return sum;
  }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }
  [[nodiscard]] std::uint16_t longest_coalesced() const { return longest_coalesced_; }
  [[nodiscard]] std::uint64_t delivered_whole() const { return delivered_whole_; }
  [[nodiscard]] const std::vector<Frame>& delivered() const { return delivered_; }
  [[nodiscard]] std::vector<std::uint64_t> ids() const {
    std::vector<std::uint64_t> ids(delivered_.size());
    std::ranges::transform(delivered_, ids.begin(),
                           [](const Frame& frame) { return frame.info.id; });
    return ids;
  }

 private:
  static constexpr Time kStart{1h};

  Fragment fragment_of(const Packet& packet, const std::byte* payload) const {
    Fragment fragment{payload,     packet.id,  packet.epoch, clock_, packet.index * kPayload,
                      packet.size, packet.port};
    fragment.kind = packet.kind;
    fragment.residence = packet.residence;
    fragment.kept = &packet.agreed;
    const std::array host{std::byte{10}, std::byte{0}, std::byte(packet.host >> 8U),
                          std::byte(packet.host)};
    if (packet.host != 0) fragment.sender = {host, packet.source_port};
    return fragment;
  }

  void warn(const std::string& message) override { warnings_.push_back(message); }
  SlotIndex open() override {
    EXPECT_LT(open_.size(), rules_.slots);
    open_[next_slot_].resize(rules_.frame_bytes);
    return next_slot_++;
  }
  void place(SlotIndex slot, const Fragment& fragment, Lifetime /*lifetime*/) override {
    longest_coalesced_ = std::max(longest_coalesced_, fragment.count);
    for (std::uint32_t i = 0; i < fragment.total_bytes(); ++i) {
      std::uint8_t& byte = open_.at(slot).at(fragment.position + i);
      ASSERT_EQ(byte, 0) << "a byte was placed twice";
      byte = static_cast<std::uint8_t>(
          fragment.data[i / fragment.size * fragment.stride + i % fragment.size]);
    }
  }
  void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t /*lost_before*/) override {
    delivered_.push_back({std::move(frame), open_.at(slot)});
    open_.erase(slot);
  }
  void deliver_whole(const WholeFrames& frames, std::uint64_t lost_before) override {
    delivered_whole_ += frames.count();
    FrameSink::deliver_whole(frames, lost_before);
  }
  void discard(SlotIndex slot) override { EXPECT_EQ(open_.erase(slot), 1); }

  AssemblyRules rules_;
  Assembler assembler_;
  Time clock_ = kStart;
  std::map<SlotIndex, std::vector<std::uint8_t>> open_;
  SlotIndex next_slot_ = 0;
  std::vector<Frame> delivered_;
  std::vector<std::string> warnings_;
  std::uint64_t offered_ = 0;
  std::uint64_t delivered_whole_ = 0;
  std::uint16_t longest_coalesced_ = 0;
  std::uint16_t lines_ = 1;
};

/// The numbers from `first` up to but without `end`, for each pair in turn.
inline std::vector<std::uint64_t> runs(
    std::initializer_list<std::pair<std::uint64_t, std::uint64_t>> pairs) {
  std::vector<std::uint64_t> numbers;
  for (const auto& [first, end] : pairs) {
    for (std::uint64_t number = first; number < end; ++number) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace headrace::test
