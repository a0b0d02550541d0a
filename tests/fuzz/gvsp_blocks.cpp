// GigE Vision's leaders, parts and chunks, which `send` does not write and so `packets` lacks.
#include <fuzzer/FuzzedDataProvider.h>

#include "../unit/camera_streams.hpp"
#include "layout/parser.hpp"
#include "presets/gvsp/gvsp.hpp"
#include "presets/gvsp/recognise.hpp"
#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  constexpr std::size_t kPackets = 200;
  static const std::array wires{test::multi_part_wire(), test::chunk_wire(),
                                test::camera_wire(false)};
  FuzzedDataProvider choose(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
  const auto wanted =
      choose.PickValueInArray<gvsp::Wanted>({{}, {.part = 0}, {.part = 1}, {.chunk_at = 240}});
  const Layout layout(gvsp_layout(test::kWireFrameBytes, false, {16, 256}, wanted),
                      test::kWireFrameBytes);
  const test::Wire& whole = wires[choose.ConsumeIntegralInRange<std::size_t>(0, wires.size() - 1)];
  test::Wire wire(whole.begin(), whole.begin() + kPackets);
  while (choose.remaining_bytes() > 0) {
    test::WirePacket& packet = wire[choose.ConsumeIntegralInRange<std::size_t>(0, kPackets - 1)];
    const auto at = choose.ConsumeIntegralInRange<std::size_t>(0, packet.size());
    const auto value = choose.ConsumeIntegral<std::uint8_t>();
    if (at == packet.size()) {
      packet = test::WirePacket(
          packet.begin(), packet.begin() + std::min<std::ptrdiff_t>(value, std::ssize(packet)));
    } else {
      packet[at] = std::byte{value};
    }
  }

  Parser parser(layout);
  std::vector<Sample> kept;
  for (const test::WirePacket& packet : wire) {
    std::vector<Fragment> fragments;
    if (const ParseResult result = parser.parse({packet, {}, {}}, fragments);
        result != ParseResult::fragment)
      expect(!parser.explain(result).empty());
    for (const Fragment& fragment : fragments) {
      expect(fragment.size == 0 ||
             (fragment.data >= packet.data() &&
              fragment.data + fragment.size <= packet.data() + packet.size() &&
              fragment.position + fragment.size <= test::kWireFrameBytes));
    }
    kept.emplace_back(Datagram(packet, {}, {}));
  }
  Samples samples;
  for (const Sample& sample : kept) samples.push_back(&sample);
  if (const auto guess = gvsp::recognise(samples)) expect(!guess->yaml().empty());
}
