// SPEAD's descriptors, from the packets that hold them to the comparison with a frame.
#include "presets/spead/descriptor_check.hpp"
#include "traffic.hpp"

void headrace::fuzz::feed(Bytes input) {
  const spead::ArrayType frame{DType::int16, true, {8, 4, 2}};
  FuzzedDataProvider choose = choices_from(input);
  spead::DescriptorCheck check(frame, {}, choose.ConsumeBool());
  for (int left = 16; left > 0 && choose.remaining_bytes() > 0; --left) {
    std::vector<std::byte> packet =
        spead::descriptor_heap(1, choose.ConsumeBool() ? spead::describe_array(7, "", frame)
                                                       : spead::describe_immediate(7, ""));
    // With this id, the heap's item is the data that the descriptors describe.
    if (choose.ConsumeBool()) spead::store_item(&packet[std::size_t{5} * spead::kItemBytes], 7, 0);
    for (int changes = choose.ConsumeIntegralInRange(0, 7); changes > 0; --changes) {
      packet[choose.ConsumeIntegralInRange<std::size_t>(0, packet.size() - 1)] =
          std::byte{choose.ConsumeIntegral<std::uint8_t>()};
    }
    if (choose.ConsumeBool())
      packet.resize(choose.ConsumeIntegralInRange<std::size_t>(0, packet.size()));
    packet.shrink_to_fit();
    check.add({packet, {}, {}});
  }
}
