#include "tools/inspect/oran.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <numeric>
#include <set>

namespace headrace::inspect {
namespace {

constexpr std::uint32_t kFirstSection = 12;

/// The sizes of a section's header, and of one resource block of 12 subcarriers. The management
/// plane may have set them, in which case no packet states them.
struct SectionFormat {
  std::uint32_t header;
  std::uint32_t block;
};

struct Section {
  std::uint32_t first;
  std::uint32_t count;
  bool has_all_blocks;  // Its header then has a count of 0, since the real one needs 9 bits.
  bool is_irregular;    // It has every other block, or belongs to the next symbol.
};

std::uint32_t word_at(const Sample* packet, std::size_t at) {
  return load_big<std::uint16_t>(&packet->head[at]);
}
std::uint32_t ecpri_end(const Sample* packet) { return 4 + word_at(packet, 2); }

/// Whether it is an eCPRI message of IQ data or real-time control, with O-RAN's header.
bool is_fronthaul(const Sample& sample) {
  constexpr std::uint32_t kShortestEthernetPayload = 46;
  if (sample.size < kFirstSection + 4 || (word_at(&sample, 0) | 2U) != 0x1002) return false;
  const std::uint32_t end = ecpri_end(&sample);
  return (end == sample.size || (end < sample.size && sample.size <= kShortestEthernetPayload)) &&
         (word_at(&sample, 8) >> 12U & 7U) == 1 && word_at(&sample, 10) >> 12U < 10;
}

/// Returns the packet's sections, or none if they do not fill it exactly.
std::vector<Section> sections_of(const Sample* packet, SectionFormat format) {
  constexpr std::uint32_t kMostBlocks = 275;
  std::vector<Section> sections;
  const std::uint32_t end = ecpri_end(packet);
  std::uint32_t at = kFirstSection;
  while (at + format.header < end) {
    const auto word = load_big<std::uint32_t>(&packet->head[at]);
    Section section{word >> 8U & 0x3ffU, word & 0xffU, (word & 0xffU) == 0,
                    (word >> 18U & 3U) != 0};
    if (section.has_all_blocks) section.count = (end - at - format.header) / format.block;
    if ((section.has_all_blocks && section.count < 256) ||
        section.first + section.count > kMostBlocks)
      return {};
    sections.push_back(section);
    at += format.header + section.count * format.block;
  }
  return at == end ? sections : std::vector<Section>();
}

/// A block has 24 numbers of up to 16 bits, after an exponent if it is compressed.
std::optional<SectionFormat> find_section_format(const Samples& packets) {
  for (std::uint32_t bits = 16; bits > 0; --bits) {
    for (const SectionFormat format :
         {SectionFormat{4, 3 * bits}, {4, 3 * bits + 1}, {6, 3 * bits}, {6, 3 * bits + 1}}) {
      const auto misfits = [&](const Sample* packet) {
        return sections_of(packet, format).empty();
      };
      if (std::ranges::none_of(packets, misfits)) return format;
    }
  }
  return std::nullopt;
}

/// One axis of a slot's frame, which spans the values in the capture.
struct SlotAxis {
  std::string_view name;
  std::set<std::uint32_t> values;

  [[nodiscard]] std::uint32_t step() const {
    std::uint32_t step = 0;
    for (const std::uint32_t value : values) step = std::gcd(step, value - *values.begin());
    return std::max(step, 1U);
  }
  [[nodiscard]] std::uint32_t count() const {
    return (*values.rbegin() - *values.begin()) / step() + 1;
  }
  [[nodiscard]] std::string term(std::size_t stride) const {
    const std::uint32_t lowest = *values.begin();
    return fmt::format("{}{} * {}",
                       lowest == 0 ? std::string(name) : fmt::format("({} - {})", name, lowest),
                       step() == 1 ? "" : fmt::format(" / {}", step()), stride);
  }
};

void add_slots(const Samples& packets, SectionFormat format, Guess& guess) {
  std::array<SlotAxis, 3> axes{{{"antenna"}, {"symbol"}, {"first"}}};
  auto& [antennas, symbols, blocks] = axes;
  std::uint32_t slots = 1;
  std::string size = fmt::format("count * {}", format.block);
  bool irregular = false;
  for (const Sample* packet : packets) {
    antennas.values.insert(word_at(packet, 4));
    symbols.values.insert(word_at(packet, 10) & 0x3fU);
    slots = std::max(slots, std::bit_ceil((word_at(packet, 10) >> 6U & 0x3fU) + 1));
    for (const Section& section : sections_of(packet, format)) {
      for (std::uint32_t i = 0; i < section.count; ++i) blocks.values.insert(section.first + i);
      if (section.has_all_blocks) size = std::to_string(section.count * format.block);
      irregular |= section.is_irregular;
    }
  }
  if (irregular)
    guess.doubts.emplace_back("its sections use `rb` or `symInc`, which move their blocks");
  guess.shape = {format.block};
  std::vector<std::string> terms;
  std::size_t stride = format.block;
  for (const SlotAxis* axis : {&blocks, &antennas, &symbols}) {
    if (axis == &antennas && axis->count() == 1) continue;
    terms.insert(terms.begin(), axis->term(stride));
    guess.shape.insert(guess.shape.begin(), axis->count());
    stride *= axis->count();
  }
  guess.shape_comment =
      fmt::format("Guess: the capture's symbols{} and resource blocks, and the bytes of each.",
                  antennas.count() > 1 ? ", antennas" : "");
  guess.dtype_comment =
      fmt::format("A block has {}12 pairs of I and Q, of {} bits each.",
                  format.block % 3 == 0 ? "" : "an exponent and ", format.block / 3);
  guess.layout.insert(guess.layout.end(),
                      {{fmt::format("frame_id: (frame * 10 + subframe) * {} + slot", slots),
                        "Guess: the slots in a subframe."},
                       {fmt::format("position: {}", fmt::join(terms, " + ")), ""},
                       {fmt::format("payload: {{at: {}, size: {}}}", format.header, size),
                        "With these sizes, the sections fill each packet."}});
}

}  // namespace

std::optional<Guess> guess_oran(const Samples& samples) {
  Samples packets = matching_majority(samples, is_fronthaul);
  std::erase_if(packets, [](const Sample* packet) { return word_at(packet, 0) != 0x1000; });
  if (packets.empty()) return std::nullopt;
  // The uplink, the downlink and the random-access channel each have slots of their own.
  ValueCounts<std::uint32_t> channels;
  for (const Sample* packet : packets) channels.add(word_at(packet, 8) >> 8U, packet->size);
  const std::uint32_t channel = channels.mode();
  std::erase_if(packets, [&](const Sample* packet) { return word_at(packet, 8) >> 8U != channel; });

  Guess guess{.summary = fmt::format("O-RAN fronthaul, {}link, a frame for each slot",
                                     channel >= 0x80 ? "down" : "up"),
              .is_known_format = true};
  const auto format = find_section_format(packets);
  if (!format) {
    guess.shape = {packets.front()->size};
    guess.layout = {{"sequence: arrival", ""}, {"payload: {at: 0}", ""}};
    guess.doubts.emplace_back(
        "no one size of a resource block makes its sections fill their packets");
    return guess;
  }
  std::size_t all_bytes = 0;
  for (const Sample* sample : samples) all_bytes += sample->size;
  guess.other_data = 1 - fraction(channels.weight(channel), all_bytes);
  guess.layout = {
      {"fields:", ""},
      {"  kind: {at: 1, type: u8}", ""},
      {"  antenna: {at: 4, type: u16be}", "The eAxC id."},
      {"  channel: {at: 8, type: u8}", "The direction, version and filter index."},
      {"  frame: {at: 9, type: u8}", ""},
      {"  subframe: {at: 10, type: u8, shift: 4}", ""},
      {"  slot: {at: 10, type: u16be, shift: 6, bits: 6}", ""},
      {"  symbol: {at: 11, type: u8, bits: 6}", ""},
      {fmt::format("accept: {{kind: 0, channel: {:#x}}}", channel),
       channels.all().size() > 1 ? "Guess: the busiest of several channels is wanted." : ""},
      {"records:", ""},
      {fmt::format("  at: {}", kFirstSection), ""},
      {"  fields: {first: {at: 1, type: u16be, bits: 10}, count: {at: 3, type: u8}}", ""}};
  add_slots(packets, *format, guess);
  return guess;
}

}  // namespace headrace::inspect
