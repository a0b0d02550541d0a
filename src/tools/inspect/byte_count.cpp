#include "tools/inspect/byte_count.hpp"

#include <fmt/format.h>

#include <set>

#include "tools/inspect/write_guess.hpp"

namespace headrace::inspect {
namespace {

/// A field that rises by (size - `overhead`) / `unit` after each packet.
struct ByteCount {
  Field field;
  std::int64_t unit;
  std::int64_t overhead;
};

std::optional<ByteCount> as_byte_count(const Field& field, const Samples& packets) {
  constexpr std::int64_t kMaxOverhead = 256;
  const auto rise = [&](std::size_t i) {
    const std::uint64_t change = field.read(packets[i + 1]->head) - field.read(packets[i]->head);
    return static_cast<std::int64_t>(std::min<std::uint64_t>(change & field.highest(), UINT32_MAX));
  };
  // Any two packets of different sizes give both numbers.
  ValueCounts<std::pair<std::int64_t, std::int64_t>> solutions;
  std::size_t pairs = 0;
  for (std::size_t i = 1; i + 1 < packets.size(); ++i) {
    const std::int64_t longer = std::int64_t{packets[i]->size} - packets[i - 1]->size;
    const std::int64_t further = rise(i) - rise(i - 1);
    pairs += longer != 0 ? 1 : 0;
    if (further == 0 || longer % further != 0 || longer / further <= 0) continue;
    solutions.add({longer / further, packets[i]->size - longer / further * rise(i)});
  }
  const auto [unit, overhead] = solutions.mode();
  const std::size_t agreeing = solutions.weight({unit, overhead});
  if (agreeing < 4 || fraction(agreeing, pairs) < 0.7 || overhead < field.end() ||
      overhead > kMaxOverhead)
    return std::nullopt;
  return ByteCount{field, unit, overhead};
}

/// Whether the byte takes few enough values to be a header's.
bool is_steady(std::size_t at, const Samples& packets) {
  std::set<std::byte> values;
  for (const Sample* packet : packets) {
    if (at < packet->size) values.insert(packet->head[at]);
  }
  return values.size() <= std::min<std::size_t>(packets.size() / 4, 64);
}

}  // namespace

std::optional<Guess> guess_byte_stream(const Samples& packets) {
  const auto [shortest, longest] = std::ranges::minmax(packets, {}, &Sample::size);
  if (shortest->size == longest->size) return std::nullopt;
  std::optional<ByteCount> best;
  const auto score = [&](const ByteCount& count) {
    return plausibility_of(count.field, count.field.read(packets.back()->head));
  };
  for (const Field& field : possible_fields(packets)) {
    const auto count = as_byte_count(field, packets);
    if (count && (!best || score(*count) > score(*best))) best = count;
  }
  if (!best) return std::nullopt;

  const auto header = static_cast<std::uint32_t>(best->overhead);
  const auto unit = static_cast<std::size_t>(best->unit);
  Guess guess{
      .summary = fmt::format("a count of {} {}, header of {} bytes",
                             unit == 1 ? "bytes" : fmt::format("{}-byte samples", unit),
                             describe_field(best->field), header),
      .shape = {(longest->size - header) / unit},
      .shape_comment = "Guess: nothing marks where frames start, so a frame can have any length."};
  if (unit > 1) guess.shape.push_back(unit);
  guess.layout = {{"fields:", ""},
                  declare("count", best->field, true),
                  {unit == 1 ? "byte_offset: count" : fmt::format("byte_offset: count * {}", unit),
                   "This rises by each packet's payload."},
                  {fmt::format("payload: {{at: {}}}", header),
                   "Guess: the bytes that are not counted all come first."}};
  if (header > best->field.end() && !is_steady(header - 1, packets) &&
      !is_steady(header - 2, packets)) {
    guess.doubts.push_back(fmt::format(
        "{} bytes of each packet are not counted, and nothing shows whether some are a trailer",
        header));
  }
  return guess;
}

}  // namespace headrace::inspect
