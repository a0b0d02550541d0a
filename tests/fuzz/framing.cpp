// Layouts that `send` cannot make all the packets of: records, byte streams, boundaries and clocks.
#include "config/layout_config.hpp"
#include "traffic.hpp"

namespace {

constexpr auto kFields =
    "fields: {count: {at: 0, type: u16le}, angle: {at: 2, type: u8}, ticks: {at: 0, type: u64be},"
    "marker: {at: 3, type: u8, bits: 1}, run: {at: 3, type: u8, shift: 7}}";
constexpr auto kRecords =
    "records: {at: 4, fields: {row: {at: 0, type: u8}, size: {at: 1, type: u8, bits: 3}}},"
    "payload: {at: 2, size: size, trailer: 1}";

}  // namespace

void headrace::fuzz::feed(Bytes input) {
  static const auto layouts = [] {
    const std::string records = kRecords;
    const std::string whole = "payload: {at: 4}";
    std::vector<std::shared_ptr<const Layout>> made;
    for (const std::string& keys :
         {records + ", frame_id: count / 4, position: row * size, keep: [{or: row}, {last: size}]",
          records + ", byte_offset: count * 8 + row, accept: {size: [1, 2, 7]}",
          records + ", sequence: count * 4 + record, ends_frame: {marker: 1}",
          whole + ", byte_offset: count * 8, sequence_origin: 8, clock: {seconds: angle, ticks: "
                  "ticks, rate: 1/3, sample_rate: 1e15, sample_bits: 3}",
          whole + ", sequence: count, starts_frame: {falls: angle}, keep: [{min: angle}]",
          whole + ", sequence: count % 16, starts_frame: {changes: angle}, agree: [run]",
          whole + ", sequence: arrival, starts_frame: {falls: angle}, ends_frame: {marker: 1}"}) {
      const Setting layout = Setting::parse(fmt::format("{{{}, {}}}", kFields, keys), "layout");
      made.push_back(read_layout(layout, {.dtype = DType::uint16, .shape = {24}}));
    }
    return made;
  }();
  FuzzedDataProvider choose = choices_from(input);
  const Layout& layout =
      *layouts[choose.ConsumeIntegralInRange<std::size_t>(0, layouts.size() - 1)];
  play(layout, choose, [&](std::uint64_t number) {
    std::vector<std::byte> packet{std::byte(number), std::byte(number >> 8U)};
    const auto rest = choose.ConsumeBytes<std::byte>(choose.ConsumeIntegralInRange(0U, 24U));
    packet.insert(packet.end(), rest.begin(), rest.end());
    packet.shrink_to_fit();
    return packet;
  });
}
