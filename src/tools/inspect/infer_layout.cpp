// Builds a layout from the counters that were found in an unknown header.
#include <fmt/ranges.h>

#include <set>

#include "tools/inspect/counters.hpp"
#include "tools/inspect/infer_layout.hpp"
#include "tools/inspect/records.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxAnalysed = 20000;

/// The packets that are taken to be data: those of size `full`, and those of size `last`, with
/// which a frame may end. `last` is 0 if frames have no shorter last packet.
struct Selection {
  Selection(const Samples& all, std::uint32_t full_size, std::uint32_t last_size)
      : full(full_size), last(last_size) {
    for (const Sample* sample : all) {
      const bool chosen = sample->size == full || (last != 0 && sample->size == last);
      has_others |= !chosen;
      if (!chosen || packets.size() == kMaxAnalysed) continue;
      packets.push_back(sample);
      if (sample->size == full) full_packets.push_back(sample);
    }
    if (last == 0) records = find_records(*packets.front());
  }

  std::uint32_t full;
  std::uint32_t last;
  Samples packets;
  Samples full_packets;
  bool has_others = false;
  std::optional<Records> records;
};

std::string type_of(const Field& field) {
  if (field.bytes == 1) return "u8";
  return fmt::format("u{}{}", 8 * field.bytes, field.order == std::endian::big ? "be" : "le");
}

YamlLine declare(std::string_view name, const Counter& counter) {
  const Field& field = counter.field;
  return {fmt::format("  {}: {{at: {}, type: {}{}{}}}", name, field.at, type_of(field),
                      field.bits % 8 != 0 ? fmt::format(", bits: {}", field.bits) : "",
                      field.skips_zero ? ", skips_zero: true" : ""),
          counter.carries
              ? "Guess: the field's width."
              : "Guess: the field's width and byte order, since only one byte changes."};
}

std::string describe_field(const Field& field) {
  return fmt::format("{} at {}", type_of(field), field.at);
}

void add_payload(const Selection& selection, const PayloadBounds& bounds, Guess& guess) {
  if (selection.has_others) {
    guess.layout.push_back(
        {selection.last == 0
             ? fmt::format("accept: {{length: {}}}", selection.full)
             : fmt::format("accept: {{length: [{}, {}]}}", selection.full, selection.last),
         "Guess: datagrams of other sizes carry no frame data."});
  }
  guess.layout.push_back(
      {fmt::format("payload: {{at: {}{}}}", bounds.header,
                   bounds.trailer > 0 ? fmt::format(", trailer: {}", bounds.trailer) : ""),
       bounds.from_offsets ? "This follows from the step of the offset field."
                           : "Guess: the bytes stop looking like a header here."});
}

std::string position_of(std::string_view name, const Counter& position, std::uint32_t payload) {
  std::string value =
      position.lowest == 0 ? std::string(name) : fmt::format("({} - {})", name, position.lowest);
  if (position.step == payload) return value;
  return payload % position.step == 0 ? fmt::format("{} * {}", value, payload / position.step)
                                      : fmt::format("{} / {} * {}", value, position.step, payload);
}

std::optional<Guess> guess_from_framing(const Selection& selection, const Framing& framing) {
  const auto& [frame, position] = framing;
  const auto& records = selection.records;
  const bool by_records = records && records->count == position.step;
  const PayloadBounds bounds =
      by_records
          ? records->bounds
          : find_payload_bounds(selection.full_packets,
                                std::max(frame.field.end(), position.field.end()), position.step);
  const std::uint32_t overhead = bounds.header + bounds.trailer;
  if (selection.last != 0 && selection.last <= overhead) return std::nullopt;
  const std::uint32_t payload = selection.full - overhead;
  const char* name = bounds.from_offsets ? "offset" : "packet";
  if (by_records) name = "record";
  Guess guess{
      "",
      fmt::format("frame counter {}, {} {}, header of {} bytes", describe_field(frame.field), name,
                  describe_field(position.field), bounds.header),
      {position.count, payload}};
  if (by_records) guess.shape = {position.count * records->count, records->bytes};
  if (selection.last != 0)
    guess.shape = {(position.count - 1) * payload + selection.last - overhead};
  guess.shape_comment =
      fmt::format("Guess: any shape works if it holds the payloads of {} packets.", position.count);
  guess.layout = {
      {"fields:", ""}, declare("frame", frame), declare(name, position), {"frame_id: frame", ""}};
  if (frame.count == 1)
    guess.layout[1].comment = "Guess: the capture has one frame, or a part of one.";
  if (frame.step != 1)
    guess.layout.push_back(
        {frame.step == 0 ? "frame_step: any" : fmt::format("frame_step: {}", frame.step),
         "Guess: based on the frame ids in the capture."});
  guess.layout.push_back({"position: " + position_of(name, position, payload),
                          position.lowest > position.step
                              ? "Guess: a frame starts at the lowest value in the capture."
                              : ""});
  add_payload(selection, bounds, guess);
  return guess;
}

/// If the capture holds a single frame, its frame counter never changes. The constant field that is
/// nearest to the position is then the best guess.
std::optional<Counter> nearest_constant(const Samples& samples, const Field& position) {
  std::optional<Counter> nearest;
  const auto distance = [&](const Field& field) {
    return std::abs(static_cast<int>(field.at + field.end()) -
                    static_cast<int>(position.at + position.end()));
  };
  for (Field field{"", 0, 2, position.order, 0, 16};
       field.end() <= std::min<std::size_t>(samples.front()->size, 64); field.at += 2) {
    const std::uint64_t value = field.read(samples.front()->head);
    if ((field.at < position.end() && position.at < field.end()) ||
        std::ranges::any_of(
            samples, [&](const Sample* sample) { return field.read(sample->head) != value; })) {
      continue;
    }
    if (!nearest || distance(field) <= distance(nearest->field))
      nearest = Counter{field, value, 1, 1};
  }
  return nearest;
}

/// Finds a position field that never resets, as in a capture of a single frame. It is either a
/// record number that starts at 0, or a byte offset.
std::optional<Counter> position_in_one_frame(const Selection& selection,
                                             const std::optional<Counter>& running) {
  constexpr std::uint64_t kMaxRecords = 8192;
  if (const auto& records = selection.records) {
    std::set<std::uint64_t> seen;
    for (const Sample* packet : selection.packets) {
      const std::uint64_t number = records->number.read(packet->head);
      if (number % records->count == 0 && number < kMaxRecords)
        seen.insert(number / records->count);
    }
    if (seen.size() == selection.packets.size())
      return Counter{records->number, 0, records->count, std::bit_ceil(*seen.rbegin() + 1), true};
  }
  const bool is_offset = running && running->lowest == 0 && running->step > 1 &&
                         running->count == selection.packets.size();
  return is_offset ? running : std::nullopt;
}

Guess guess_from_sequence(const Selection& selection) {
  const auto counter = find_running_counter(selection.packets);
  if (const auto position = position_in_one_frame(selection, counter)) {
    const auto frame = nearest_constant(selection.packets, position->field);
    if (auto guess = frame ? guess_from_framing(selection, {*frame, *position}) : std::nullopt)
      return *guess;
  }
  const PayloadBounds bounds =
      counter ? find_payload_bounds(selection.packets, counter->field.end(), counter->step)
              : PayloadBounds();
  Guess guess{"", "no counter found", {1, selection.full - bounds.header - bounds.trailer}};
  guess.shape_comment =
      "Guess: nothing marks where frames start, so a frame can have any number of packets.";
  guess.layout = {
      {"sequence: arrival", "Guess: no counter was found, so losses cannot be detected."}};
  guess.has_counter = counter.has_value();
  if (counter) {
    guess.summary = fmt::format("packet counter {}, header of {} bytes",
                                describe_field(counter->field), bounds.header);
    guess.layout = {{"fields:", ""},
                    declare("count", *counter),
                    {counter->step == 1 ? "sequence: count"
                                        : fmt::format("sequence: count / {}", counter->step),
                     ""}};
    if (counter->step == 1 && counter->carries) {
      guess.layout.push_back({"# sequence_origin: 0",
                              "If the low byte numbers a frame's packets, enable this and change "
                              "the 1 in `shape` to 256."});
    }
  }
  add_payload(selection, bounds, guess);
  return guess;
}

}  // namespace

std::vector<Guess> infer_layouts(const Samples& samples) {
  ValueCounts<std::uint32_t> bytes;
  for (const Sample* sample : samples) bytes.add(sample->size, sample->size);
  const std::uint32_t full = bytes.mode();
  if (full == 0) return {};
  std::vector<std::pair<std::uint64_t, std::uint32_t>> shorter;  // Pairs of count and size.
  for (const auto& [size, weight] : bytes.all()) {
    if (size > 0 && size < full) shorter.emplace_back(weight / size, size);
  }
  std::ranges::sort(shorter, std::greater<>());
  shorter.resize(std::min<std::size_t>(shorter.size(), 3));
  shorter.insert(shorter.begin(), {0, 0});

  std::vector<Guess> guesses;
  for (const auto& [count, last] : shorter) {
    const Selection selection(samples, full, last);
    const auto framing =
        selection.full_packets.empty() ? std::nullopt : find_framing(selection.packets);
    if (auto guess = framing ? guess_from_framing(selection, *framing) : std::nullopt)
      guesses.push_back(*guess);
  }
  if (guesses.empty()) guesses.push_back(guess_from_sequence({samples, full, 0}));
  return guesses;
}

}  // namespace headrace::inspect
