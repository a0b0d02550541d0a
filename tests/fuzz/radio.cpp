// VDIF's headers, and what VITA 49 has beyond single data packets: context and link frames.
#include "presets/vdif/vdif.hpp"
#include "presets/vita49/vita49.hpp"
#include "presets/vita49/vita_header.hpp"
#include "traffic.hpp"

namespace headrace::fuzz {
namespace {

constexpr std::uint32_t kBytes = 3072;

/// Appends a context or data packet of a true length, with one of a few stream ids.
void add_vita_packet(std::vector<std::byte>& datagram, FuzzedDataProvider& choose) {
  const std::uint32_t type = choose.ConsumeBool() ? 4 : 1;
  const std::uint32_t words = choose.ConsumeIntegralInRange(2U, 40U);
  const std::size_t at = datagram.size();
  datagram.resize(at + std::size_t{4} * words);
  store_big(&datagram[at], type << 28U | choose.ConsumeIntegralInRange(0U, 0xfffU) << 16U | words);
  store_big(&datagram[at + 4], choose.ConsumeIntegralInRange(7U, 9U));
  for (std::size_t word = 2; word < words; ++word) {
    // Small numbers make timestamps that are near each other.
    const std::uint32_t limit = choose.ConsumeBool() ? UINT32_MAX : 3;
    store_big(&datagram[at + 4 * word], choose.ConsumeIntegralInRange(0U, limit));
  }
}

std::vector<std::byte> vita_datagram(FuzzedDataProvider& choose) {
  const int linked = choose.ConsumeIntegralInRange(0, 3);
  std::vector<std::byte> datagram(linked > 0 ? vita::kLinkHeaderBytes : 0);
  for (int left = std::max(linked, 1); left > 0; --left) add_vita_packet(datagram, choose);
  if (linked > 0) {
    datagram.resize(datagram.size() + vita::kLinkTrailerBytes);
    store_big(datagram.data(), std::uint64_t{vita::kLinkMagic} << 32U | datagram.size() / 4);
  }
  if (choose.ConsumeBool()) {
    datagram[choose.ConsumeIntegralInRange<std::size_t>(0, datagram.size() - 1)] =
        std::byte{choose.ConsumeIntegral<std::uint8_t>()};
  }
  datagram.shrink_to_fit();
  return datagram;
}

void play_vita(const std::vector<std::uint32_t>& streams, FuzzedDataProvider& choose) {
  LayoutSpec spec = vita49_layout(kBytes, streams, 32);
  spec.keep_time();
  const Layout layout(spec, kBytes);
  Parser parser(layout);
  while (choose.remaining_bytes() > 0) {
    const std::vector<std::byte> bytes = vita_datagram(choose);
    Datagram datagram{bytes, {}, {}};
    if (choose.ConsumeIntegralInRange(0, 7) == 1)  // The headers are split from the data.
      datagram.head = datagram.head.first(std::min<std::size_t>(bytes.size(), 36));
    std::vector<Fragment> fragments;
    if (const ParseResult result = parser.parse(datagram, fragments);
        result != ParseResult::fragment) {
      expect(!parser.explain(result).empty());
      continue;
    }
    for (const Fragment& fragment : fragments)
      expect(fragment.data > bytes.data() && fragment.data + fragment.size <= &bytes.back() + 1);
    // The sanitizer sees whether the clock's arithmetic overflows.
    static_cast<void>(
        spec.clock.first_sample(parser.values(), choose.ConsumeIntegralInRange(-9, 9)));
  }
}

}  // namespace

void feed(Bytes input) {
  static const auto writers = [] {
    std::vector<HeaderWriter> made;
    for (const VdifStream& stream : {VdifStream{{}, 1}, VdifStream{{5, 2}, 7, true}})
      made.emplace_back(Layout(vdif_layout(kBytes, stream), kBytes), 384);
    return made;
  }();
  FuzzedDataProvider choose = choices_from(input);
  const auto choice = choose.ConsumeIntegralInRange<std::size_t>(0, 3);
  if (choice < writers.size()) return play(writers[choice], choose);
  play_vita(choice == 2 ? std::vector<std::uint32_t>{} : std::vector<std::uint32_t>{7, 9}, choose);
}

}  // namespace headrace::fuzz
