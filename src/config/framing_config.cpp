#include "config/framing_config.hpp"

#include <algorithm>

#include "config/field_config.hpp"
#include "core/names.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kLongestStep = std::uint64_t{1} << 40U;

/// Reads `sequence` or `byte_offset`.
void read_counter(const Setting& layout, const Setting& counter, LayoutSpec& spec) {
  if (spec.code.scatters || spec.code.ends_frames)
    counter.refuse("this preset places each payload itself");
  const std::string why = fmt::format("`{}` takes its place; keep one of the two", counter.key());
  layout.forbid({"frame_id", "position", "frame_step"}, why);
  const bool counts_bytes = counter.key() == "byte_offset";
  if (!counts_bytes) layout.forbid({"byte_offset"}, why);
  spec.position = Expression();
  if (!counts_bytes && counter.text() == "arrival") {
    layout.forbid({"sequence_origin"}, "it needs a counter: `sequence: FIELD`");
    spec.counts = Numbering::Counts::nothing;
    spec.id = Expression();
    return;
  }
  spec.counts = counts_bytes ? Numbering::Counts::bytes : Numbering::Counts::packets;
  spec.id = read_expression(counter, spec);
  if (const Setting* origin = layout.find("sequence_origin")) {
    const Expression::Range& range = spec.id.range();
    const auto bounded = [](Wide end) {
      return static_cast<std::uint64_t>(std::clamp<Wide>(end, 0, ~std::uint64_t{0}));
    };
    spec.origin = origin->count(bounded(range.lowest), bounded(range.highest));
  }
}

void read_frame_id(const Setting& layout, bool preset, LayoutSpec& spec) {
  if (spec.counts == Numbering::Counts::packets) {  // The preset has no frames of its own.
    layout.forbid({"sequence_origin"}, "this preset counts from the first packet that it sees");
    if (layout.find("frame_id") == nullptr && layout.find("position") == nullptr)
      return layout.forbid({"frame_step"}, "it needs `frame_id` and `position`");
    spec.counts = Numbering::Counts::frames;
    preset = false;
  }
  layout.forbid({"sequence_origin"}, "it needs a counter: `sequence: FIELD`");
  if (!preset || layout.find("frame_id") != nullptr) {
    spec.id = read_expression(layout.require("frame_id", "FIELD` or `sequence: arrival"), spec);
  }
  if (!preset || layout.find("position") != nullptr) {
    spec.position = read_expression(layout.require("position", "packet * 8192"), spec);
  }
  if (const Setting* step = layout.find("frame_step")) {
    spec.step = lower_case(step->text()) == "any" ? 0 : step->count(1, kLongestStep);
  }
}

std::optional<Boundary> read_boundary(const Setting& layout, std::string_view key,
                                      const LayoutSpec& spec) {
  const Setting* setting = layout.find(key);
  if (setting == nullptr) return std::nullopt;
  if (layout.find("sequence") == nullptr)
    setting->refuse("it needs `sequence`: a packet counter, or `arrival`");
  const bool starts = key == "starts_frame";
  if (!setting->has_keys() || setting->entries().size() != 1) {
    setting->refuse(starts ? "it needs one test: {falls: FIELD}, {changes: FIELD} or {FIELD: VALUE}"
                           : "it needs one field and its value, as in {marker: 1}");
  }
  const Setting& test = setting->entries().front();
  if (test.key() != "falls" && test.key() != "changes") {
    if (starts && std::ranges::count(spec.fields, test.key(), &Field::name) == 0)
      test.refuse("it is neither a field of the layout, nor `falls` or `changes`");
    const LayoutSpec::Accept rule = read_field_values(*setting, spec).front();
    return Boundary{Boundary::Test::equals, rule.field, rule.values};
  }
  if (!starts) test.refuse("that shows in the first packet of a frame; put it in `starts_frame`");
  return Boundary{test.key() == "falls" ? Boundary::Test::falls : Boundary::Test::changes,
                  read_field_name(test, spec),
                  {}};
}

}  // namespace

const Setting* read_framing(const Setting& layout, LayoutSpec& spec) {
  const Setting* counter = layout.find("sequence");
  if (counter == nullptr) counter = layout.find("byte_offset");
  if (counter != nullptr) {
    read_counter(layout, *counter, spec);
  } else {
    read_frame_id(layout, layout.find("preset") != nullptr, spec);
  }
  spec.starts_frame = read_boundary(layout, "starts_frame", spec);
  spec.ends_frame = read_boundary(layout, "ends_frame", spec);
  return counter != nullptr ? counter : layout.find("frame_id");
}

}  // namespace headrace
