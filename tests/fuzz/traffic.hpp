// Packets of a layout, spoilt and shuffled by the fuzzer, through a parser and an assembler.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <set>

#include "assemble/frame_assembler.hpp"
#include "config/assembly_rules.hpp"
#include "layout/header_writer.hpp"
#include "layout/parser.hpp"
#include "target.hpp"

namespace headrace::fuzz {

/// Real slots, so that AddressSanitizer sees any byte that is read or placed out of bounds.
class Slots final : public FrameSink {
 public:
  explicit Slots(const AssemblyRules& rules) : rules_(rules), frame_(rules.frame_bytes) {}

  SlotIndex open() override {
    expect(open_.insert(next_).second && open_.size() <= rules_.slots);
    return next_++;
  }
  void place(SlotIndex slot, const Fragment& fragment, Lifetime) override {
    expect(open_.contains(slot));
    std::copy_n(fragment.data, fragment.size, frame_.data() + fragment.position);
  }
  void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t) override {
    for (const ByteRange& hole : frame.missing) expect(hole.offset + hole.size <= frame_.size());
    discard(slot);
  }
  void discard(SlotIndex slot) override { expect(open_.erase(slot) == 1); }
  [[nodiscard]] bool all_closed() const { return open_.empty(); }

 private:
  AssemblyRules rules_;
  std::vector<std::byte> frame_;
  std::set<SlotIndex> open_;
  SlotIndex next_ = 0;
};

inline FuzzedDataProvider choices_from(Bytes input) {
  return {reinterpret_cast<const std::uint8_t*>(input.data()), input.size()};
}

/// Starts from a good packet, so that it gets past checksums and magic numbers.
inline std::vector<std::byte> spoilt_packet(const HeaderWriter& writer, std::uint64_t number,
                                            FuzzedDataProvider& choose) {
  const std::size_t piece = number % writer.pieces().size();
  const std::uint32_t size = writer.packet_bytes(writer.pieces()[piece]);
  std::vector<std::byte> packet(std::max(size, writer.written_bytes()));
  writer.write(packet, number / writer.pieces().size(), piece, choose.ConsumeBool() ? 2 : 1);
  const std::size_t reach = std::min<std::size_t>(writer.written_bytes() + 64, packet.size());
  for (int changes = choose.ConsumeIntegralInRange(0, 7); changes > 0; --changes) {
    const auto at = choose.ConsumeIntegralInRange<std::size_t>(0, reach - 1);
    packet[at] = std::byte{choose.ConsumeIntegral<std::uint8_t>()};
  }
  packet.resize(choose.ConsumeBool() ? choose.ConsumeIntegralInRange(0U, size + 64) : size);
  packet.shrink_to_fit();
  return packet;
}

/// `make_packet` takes the number of a packet in the stream, and returns its bytes.
template <typename MakePacket>
void play(const Layout& layout, FuzzedDataProvider& choose, MakePacket make_packet) {
  AssemblyRules rules = assembly_rules_of(layout);
  rules.incomplete = choose.ConsumeBool() ? Incomplete::deliver : Incomplete::discard;
  rules.window = choose.ConsumeIntegralInRange(1U, 4U);
  rules.ports = choose.ConsumeIntegralInRange(1U, 2U);
  rules.slots = rules.min_slots();
  Slots slots(rules);
  const std::unique_ptr<FrameAssembler> assembler = make_assembler(rules, slots);
  Parser parser(layout);
  Time time;
  std::uint64_t number = 0;
  std::uint64_t offered = 0;
  for (int left = 256; left > 0 && choose.remaining_bytes() > 0; --left) {
    const auto event = choose.ConsumeIntegral<std::uint8_t>();
    if (event % 8 == 0) number = choose.ConsumeIntegral<std::uint64_t>();
    if (event % 8 == 1) number += choose.ConsumeIntegralInRange(-64, 64);
    if (event % 8 == 2) assembler->advance(time += 150ms);
    const std::vector<std::byte> packet = make_packet(number++);
    std::vector<Fragment> fragments;
    const ParseResult result = parser.parse({packet, time, {}}, fragments);
    // The lane counts the packets that the parser rejects, and the assembler all others.
    if (result == ParseResult::fragment) {
      ++offered;
    } else {
      expect(!parser.explain(result).empty());
    }
    std::vector<std::uint64_t> carried;
    parser.carry(fragments.size(), carried);
    const std::uint64_t* fields = carried.data();
    for (Fragment& fragment : fragments) {
      fragment.kept = std::exchange(fields, fields + rules.carried_fields());
      fragment.port = static_cast<std::uint16_t>(event / 128 % rules.ports);
      expect(assembler->add_coalesced(fragment, false));
    }
  }
  assembler->finish();
  PacketCounts packets{.received = offered};
  for (const PortCounters& port : assembler->counters().ports) packets += port.packets;
  expect(packets.balanced() && slots.all_closed());
}

inline void play(const HeaderWriter& writer, FuzzedDataProvider& choose) {
  play(writer.layout(), choose,
       [&](std::uint64_t number) { return spoilt_packet(writer, number, choose); });
}

}  // namespace headrace::fuzz
