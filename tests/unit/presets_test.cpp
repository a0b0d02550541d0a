#include "layout/header_writer.hpp"
#include "layout/parser.hpp"
#include "presets/gvsp/gvsp.hpp"
#include "presets/rfc4175/rfc4175.hpp"
#include "presets/sls/sls.hpp"
#include "presets/spead/spead.hpp"
#include "presets/vita49/vita49.hpp"
#include "source/packet/packet_selector.hpp"
#include "support.hpp"

namespace headrace {
namespace {

void corrupt(test::Random& random, std::vector<std::byte>& packet, std::size_t header_bytes) {
  for (std::uint32_t changes = random.between(0, 3); changes > 0; --changes)
    random.fill({&packet[random.between<std::size_t>(0, header_bytes - 1)], 1});
  if (random.chance(0.2)) packet.resize(random.between<std::size_t>(0, packet.size()));
  packet.shrink_to_fit();  // This lets AddressSanitizer see a read past the end.
}

TEST(Presets, ACorruptPacketGivesFragmentsInsideBothBuffersOrAReason) {
  constexpr std::uint32_t kBytes = 3072;
  test::Random random(1);
  for (const LayoutSpec& spec :
       {sls_layout(kBytes, {2, 2, 5}), gvsp_layout(kBytes, false), gvsp_layout(kBytes, true),
        spead_layout(kBytes, {}), vita49_layout(kBytes, {}), vita49_layout(kBytes, {7, 9}),
        rfc4175_layout(kBytes, 32, {3, 1})}) {
    const HeaderWriter writer(Layout(spec, kBytes), 384);
    Parser parser(writer.layout());
    int good = 0;
    for (std::size_t number = 0; number < 8000; ++number) {
      std::vector<std::byte> packet(writer.packet_bytes(writer.pieces().front()));
      writer.write(packet, number / 8, number % 8, 1);
      if (number >= 16) corrupt(random, packet, writer.header_bytes());
      std::vector<Fragment> fragments;
      if (const ParseResult result = parser.parse({packet, {}, {}}, fragments);
          result != ParseResult::fragment) {
        ASSERT_NE(parser.explain(result), "");
        continue;
      }
      ++good;
      for (const Fragment& fragment : fragments) {
        ASSERT_GE(fragment.data, packet.data());
        ASSERT_LE(fragment.data + fragment.size, packet.data() + packet.size());
        ASSERT_LE(fragment.position + fragment.size, kBytes);
      }
    }
    EXPECT_GT(good, 1000) << spec.fields[LayoutSpec::kBuiltIn].name;
  }
}

TEST(PacketSelector, ACorruptFrameGivesAPayloadInsideItOrNothing) {
  test::Random random(2);
  PacketSelector selector({}, "a test", "");
  int passed = 0;
  for (int number = 0; number < 100000; ++number) {
    const bool v6 = random.chance(0.5);
    std::vector<std::byte> frame(v6 ? 94 : 66);
    store_big(&frame[12], v6 ? kIpv6Type : kIpv4Type);
    store_big<std::uint32_t>(&frame[14], v6 ? 0x60000000 : 0x45000034);
    const auto fragment = static_cast<std::uint16_t>(random.between(0, 2));
    const bool more = random.chance(0.5);
    if (v6) {
      store_big<std::uint32_t>(&frame[18], 40U << 16U | 44U << 8U);
      store_big<std::uint32_t>(&frame[54], 17U << 24U | 32U * fragment | (more ? 1 : 0));
    } else {
      store_big<std::uint32_t>(&frame[20], (4U * fragment | (more ? 0x2000U : 0)) << 16U | 17U);
    }
    store_big<std::uint16_t>(&frame[frame.size() - 28], 32);
    corrupt(random, frame, frame.size());
    const auto size = static_cast<std::uint32_t>(frame.size());
    const auto payload = selector.select({frame, size, size, Time(number * 1ms)},
                                         dissect(link_type::ethernet, frame));
    if (!payload) continue;
    ++passed;
    ASSERT_LE(payload->found.at + payload->found.size,
              payload->reassembled.empty() ? size : payload->reassembled.size());
  }
  EXPECT_GT(passed, 10000);
  EXPECT_TRUE(selector.take_counts().balanced());
}

}  // namespace
}  // namespace headrace
