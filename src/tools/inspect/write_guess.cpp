#include "tools/inspect/write_guess.hpp"

#include <fmt/ranges.h>

#include <set>

#include "tools/inspect/digits.hpp"

namespace headrace::inspect {
namespace {

constexpr std::string_view kNoFrames =
    "Guess: nothing marks where frames start, so a frame can have any number of packets.";

std::string type_of(const Field& field) {
  if (field.bytes == 1) return "u8";
  return fmt::format("u{}{}", 8 * field.bytes, field.order == std::endian::big ? "be" : "le");
}

std::string from_lowest(std::string_view name, std::uint64_t lowest) {
  return lowest == 0 ? std::string(name) : fmt::format("({} - {})", name, lowest);
}

/// The packets of one sender to one destination, whose order is not blurred by another's.
Samples first_flow(const Samples& samples) {
  Samples own;
  std::ranges::copy_if(samples, std::back_inserter(own),
                       [&](const Sample* sample) { return sample->flow == samples.front()->flow; });
  return own;
}

/// Declares the fields of the id, and returns its line, without the key.
YamlLine declare_id(const std::string& name, const Counter& counter,
                    const std::vector<Digit>& digits, Guess& guess) {
  const auto name_at = [&](std::size_t i) { return i == 0 ? name : fmt::format("carry{}", i); };
  for (std::size_t i = 0; i < digits.size(); ++i)
    guess.layout.push_back(declare(name_at(i), digits[i].field, i == 0 && counter.carries));
  const Digit& top = digits.back();
  std::string id = name_at(digits.size() - 1);
  if (top.radix != 0) id = fmt::format("{} % {}", from_lowest(id, top.lowest), top.radix);
  for (std::size_t i = digits.size() - 1; i-- > 0;) {
    if (i + 2 < digits.size()) id = fmt::format("({})", id);
    id += fmt::format(" * {} + {}", digits[i].radix, from_lowest(name_at(i), digits[i].lowest));
  }
  if (digits.front().radix != 0)
    return {id, "Guess: the counter rolls over after the highest value in the capture."};
  return {id, counter.count == 1 ? "Guess: the capture has one frame, or a part of one."
                                 : "Guess: this field rises as a counter does."};
}

/// Finds a range of positions that the sender leaves out of every frame, as a lidar does outside
/// its azimuth window. Returns the index of the first position after it, and its length.
std::pair<std::size_t, std::size_t> find_window(const Selection& selection,
                                                const Framing& framing) {
  const Counter& axis = framing.axes.front();
  std::set<std::size_t> seen;
  for (const Sample* packet : selection.packets) seen.insert(axis.index_of(*packet));
  if (*seen.begin() != 0 || *seen.rbegin() + 1 != axis.count) return {};
  std::pair<std::size_t, std::size_t> widest;
  for (auto next = std::next(seen.begin()); next != seen.end(); ++next) {
    if (const std::size_t gap = *next - *std::prev(next) - 1; gap > widest.second)
      widest = {*next, gap};
  }
  // A frame that starts below the gap has no window, but a position that is several fields. Only a
  // lidar numbers its scans from column 0 wherever its window starts.
  std::ptrdiff_t starts_above = 0;
  for (std::size_t i = 1; i < selection.packets.size(); ++i) {
    const Sample& packet = *selection.packets[i];
    if (framing.frame.read(packet) == framing.frame.read(*selection.packets[i - 1])) continue;
    starts_above += axis.index_of(packet) >= widest.first ? 1 : -1;
  }
  if (starts_above <= 0 && !selection.records) return {};
  // In one or two frames, only a lidar's large gap is more likely a window than a loss.
  const std::size_t frames = selection.packets.size() / seen.size();
  const bool sure = frames >= 3 || (selection.records && widest.second >= axis.count / 4);
  return sure ? widest : decltype(widest)();
}

std::string scaled(const std::string& value, std::uint64_t step, std::uint64_t stride) {
  if (step == stride) return value;
  return stride % step == 0 ? fmt::format("{} * {}", value, stride / step)
                            : fmt::format("{} / {} * {}", value, step, stride);
}

/// Numbers the ports from 0, with a term for each later one that is 1 from that port upwards.
std::string rank_among(const std::vector<std::uint16_t>& ports) {
  // The bias keeps each quotient below 2.
  const unsigned bias = ports.back() < 2 * ports[1] ? 0 : ports.back();
  const std::string port = bias == 0 ? "port" : fmt::format("(port + {})", bias);
  std::vector<std::string> terms;
  for (const std::uint16_t from : std::span(ports).subspan(1))
    terms.push_back(fmt::format("{} / {}", port, from + bias));
  return fmt::format("({})", fmt::join(terms, " + "));
}

/// An axis's value less its lowest. A sender or a group is written as an address.
std::string from_lowest(const std::string& name, const Counter& axis) {
  if (!axis.field.is_coded() || axis.field.name == "port") return from_lowest(name, axis.lowest);
  const std::uint64_t host = axis.lowest;
  return fmt::format("({} - {}.{}.{}.{})", name, host >> 24U, host >> 16U & 0xffU,
                     host >> 8U & 0xffU, host & 0xffU);
}

/// A correlator sends each pair of its inputs once, so two axes fill only a triangle. If they fill
/// exactly that, this returns the pair's number, in terms of each axis's `values`.
std::optional<std::string> number_in_triangle(const Selection& selection, const Framing& framing,
                                              const std::vector<std::string>& values) {
  const std::vector<Counter>& axes = framing.axes;
  const std::size_t count = axes.front().count;
  if (axes.size() != 2 || axes.back().count != count || count < 3 || selection.last != 0)
    return std::nullopt;
  std::set<std::pair<std::size_t, std::size_t>> pairs;
  for (const Sample* packet : selection.packets)
    pairs.emplace(axes[0].index_of(*packet), axes[1].index_of(*packet));
  // Chance losses could leave a triangle of one frame, but not of several.
  if (pairs.size() != count * (count + 1) / 2 || selection.packets.size() < 2 * pairs.size())
    return std::nullopt;
  const auto index = [&](std::size_t i) {
    return axes[i].step == 1 ? values[i] : fmt::format("({} / {})", values[i], axes[i].step);
  };
  if (std::ranges::all_of(pairs, [](auto pair) { return pair.first >= pair.second; }))
    return fmt::format("({0} * ({0} + 1) / 2 + {1})", index(0), index(1));
  if (std::ranges::all_of(pairs, [](auto pair) { return pair.first <= pair.second; }))
    return fmt::format("({0} * ({2} - {0}) / 2 + {1})", index(0), index(1), 2 * count - 1);
  return std::nullopt;
}

void add_payload(const PayloadBounds& bounds, Guess& guess) {
  guess.layout.push_back(
      {fmt::format("payload: {{at: {}{}}}", bounds.header,
                   bounds.trailer > 0 ? fmt::format(", trailer: {}", bounds.trailer) : ""),
       bounds.from_offsets ? "Guess: this follows from the step of a field that counts bytes."
                           : "Guess: the bytes stop looking like a header here."});
  if (!bounds.doubt.empty()) guess.doubts.push_back(bounds.doubt);
}

/// Returns the datagrams of other sizes that take their turn in the count, as data would.
Samples counted_among_others(const Selection& selection, const Counter& counter) {
  Samples counted;
  std::optional<std::uint64_t> next;
  for (const Sample* sample : selection.all) {
    if (sample->size < counter.field.end()) continue;
    const std::uint64_t value = counter.read(*sample);
    if (sample->size != selection.full) {
      if (value != next) continue;
      counted.push_back(sample);
    }
    next = (value + counter.step) & counter.field.highest();
  }
  return counted;
}

void add_sequence(const Selection& selection, const Counter& counter,
                  const std::vector<Digit>& digits, const PayloadBounds& bounds, Guess& guess) {
  guess.summary = fmt::format("packet counter {}, header of {} bytes",
                              describe_field(counter.field), bounds.header);
  guess.shape = {1, selection.full - bounds.header - bounds.trailer};
  guess.shape_comment = kNoFrames;
  YamlLine id = declare_id("count", counter, digits, guess);
  if (counter.step > 1)
    id.text =
        fmt::format("{} / {}", id.text == "count" ? id.text : "(" + id.text + ")", counter.step);
  guess.layout.push_back({"sequence: " + id.text, id.comment});
  if (id.text == "count" && counter.carries) {
    guess.layout.push_back({"# sequence_origin: 0",
                            "If the low byte numbers a frame's packets, enable this and change "
                            "the 1 in `shape` to 256."});
  }
  const Samples counted = counted_among_others(selection, counter);
  const bool ends_short = counted.size() == 1 && counted.front() == selection.all.back() &&
                          counted.front()->size < selection.full &&
                          selection.packets.size() + 1 == selection.all.size();
  if (ends_short) return;
  add_accept(selection, guess);
  // Numbers that nothing fills would be reported as lost, and the data in them would be dropped.
  if (counted.size() > 1 || (counted.size() == 1 && counted.front()->size > selection.full / 2)) {
    guess.doubts.push_back(fmt::format(
        "{} datagrams of other sizes continue the count, but `sequence` needs payloads of one size",
        counted.size()));
  }
}

void add_frames(const Selection& selection, const Framing& framing,
                const std::vector<Digit>& digits, const PayloadBounds& bounds, Guess& guess) {
  const auto& [frame, axes] = framing;
  const std::uint32_t overhead = bounds.header + bounds.trailer;
  const std::uint32_t payload = selection.full - overhead;
  const bool by_records = selection.records && selection.records->count == axes.back().step;
  const char* inner = bounds.from_offsets ? "offset" : "packet";
  if (by_records) inner = "record";
  const YamlLine id = declare_id("frame", frame, digits, guess);
  guess.summary = "frame counter " + describe_field(frame.field);

  const auto [after, unused] = find_window(selection, framing);
  std::vector<std::string> values(axes.size());
  std::vector<std::string> terms(axes.size());
  std::size_t stride = payload;
  guess.shape = {payload};
  for (std::size_t i = axes.size(); i-- > 0;) {
    const Counter& axis = axes[i];
    const bool is_inner = i + 1 == axes.size();
    std::string name = is_inner ? inner : "part";
    guess.summary +=
        fmt::format(", {} {}", axis.field.is_coded() ? "part" : name, describe_field(axis.field));
    if (axis.field.is_coded()) {
      name = axis.field.name;
      guess.has_part_for_each_sender = name == "sender";
    } else {
      guess.layout.push_back(declare(name, axis.field, axis.carries));
    }
    std::string value = values[i] = from_lowest(name, axis);
    const std::size_t count = axis.count - (i == 0 ? unused : 0);
    if (count != axis.count) {
      value = fmt::format("({} + {}) % {}", value, (axis.count - after) * axis.step,
                          axis.count * axis.step);
    }
    terms[i] = axis.uneven_ports.empty() ? scaled(value, axis.step, stride)
                                         : scaled(rank_among(axis.uneven_ports), 1, stride);
    stride *= count;
    guess.shape.insert(guess.shape.begin(), count);
    if (is_inner && selection.last != 0) {
      stride -= selection.full - selection.last;
      guess.shape = {stride};
    } else if (is_inner && by_records) {
      guess.shape = {count * selection.records->count, selection.records->bytes};
    }
  }
  const auto pair = number_in_triangle(selection, framing, values);
  if (pair) {
    terms = {scaled(*pair, 1, payload)};
    guess.shape = {axes[0].count * (axes[0].count + 1) / 2, payload};
    stride = guess.shape[0] * payload;
  }
  guess.summary += fmt::format(", header of {} bytes", bounds.header);
  guess.shape_comment = fmt::format("Guess: any shape works if it has {} bytes.", stride);
  guess.layout.push_back({"frame_id: " + id.text, id.comment});
  guess.set_step(frame.step);
  std::string why = "Guess: a frame spans the values in the capture.";
  if (const Field& outer = axes.front().field; outer.is_coded()) {
    why = fmt::format("Guess: the {}s carry the same ids, so each has a part.{}", outer.name,
                      outer.name == "port" ? " --port chooses one." : "");
  }
  if (pair)
    why = "Guess: each pair of the two fields occurs in one order only, as in a correlator.";
  if (unused > 0) why = "Guess: the values that never occur are outside a window, and not lost.";
  guess.layout.push_back({fmt::format("position: {}", fmt::join(terms, " + ")), why});
  add_accept(selection, guess);
}

PayloadBounds bounds_of(const Selection& selection, const Framing& framing,
                        const std::vector<Digit>& digits) {
  const Counter& inner = framing.axes.empty() ? framing.frame : framing.axes.back();
  if (selection.records && selection.records->count == inner.step && !framing.axes.empty())
    return selection.records->bounds;
  std::uint32_t min_header = 0;
  for (const Digit& digit : digits) min_header = std::max(min_header, digit.field.end());
  for (const Counter& axis : framing.axes) min_header = std::max(min_header, axis.field.end());
  Samples full = selection.packets;
  std::erase_if(full, [&](const Sample* packet) { return packet->size != selection.full; });
  const Samples own = first_flow(full);
  return find_payload_bounds(own.size() >= 64 ? own : full, min_header, inner.step);
}

}  // namespace

YamlLine declare(std::string_view name, const Field& field, bool carries) {
  return {
      fmt::format(
          "  {}: {{at: {}, type: {}{}{}{}}}", name, field.at, type_of(field),
          field.shift != 0 ? fmt::format(", shift: {}", field.shift) : "",
          field.shift + field.bits != 8 * field.bytes ? fmt::format(", bits: {}", field.bits) : "",
          field.skips_zero ? ", skips_zero: true" : ""),
      carries ? "Guess: the field's width."
              : "Guess: the field's width and byte order, since only one byte changes."};
}

std::string describe_field(const Field& field) {
  return field.is_coded() ? "by " + field.name : fmt::format("{} at {}", type_of(field), field.at);
}

void add_accept(const Selection& selection, Guess& guess) {
  if (selection.packets.size() == selection.all.size()) return;
  guess.layout.push_back(
      {selection.last == 0
           ? fmt::format("accept: {{length: {}}}", selection.full)
           : fmt::format("accept: {{length: [{}, {}]}}", selection.full, selection.last),
       "Guess: datagrams of other sizes carry no frame data."});
}

Selection::Selection(const Samples& samples, std::uint32_t full_size, std::uint32_t last_size)
    : full(full_size), last(last_size), all(samples) {
  std::ranges::copy_if(all, std::back_inserter(packets), [&](const Sample* sample) {
    return sample->size == full || (last != 0 && sample->size == last);
  });
  if (last == 0) records = find_records(*packets.front());
}

std::optional<Guess> write_guess(const Selection& selection, const Framing& framing,
                                 const std::optional<PayloadBounds>& known) {
  // The counters may come from a few packets, none of which was a short one.
  const std::uint32_t shortest = selection.last != 0 ? selection.last : selection.full;
  const auto outside = [&](const Counter& counter) { return counter.field.end() > shortest; };
  if (outside(framing.frame) || std::ranges::any_of(framing.axes, outside)) return std::nullopt;
  const std::vector<Digit> digits = find_digits(framing.frame, first_flow(selection.packets));
  const PayloadBounds bounds = known ? *known : bounds_of(selection, framing, digits);
  if (shortest <= bounds.header + bounds.trailer) return std::nullopt;
  Guess guess;
  guess.layout = {{"fields:", ""}};
  if (framing.axes.empty()) {
    add_sequence(selection, framing.frame, digits, bounds, guess);
  } else {
    add_frames(selection, framing, digits, bounds, guess);
  }
  add_payload(bounds, guess);
  return guess;
}

Guess write_arrival_guess(const Selection& selection) {
  Guess guess{"", "no counter found", {1, selection.full}};
  guess.shape_comment = kNoFrames;
  guess.has_counter = false;
  guess.layout = {
      {"sequence: arrival", "Guess: no counter was found, so losses cannot be detected."}};
  add_accept(selection, guess);
  guess.layout.push_back({"payload: {at: 0}", "Guess: any header is kept with the data."});
  return guess;
}

}  // namespace headrace::inspect
