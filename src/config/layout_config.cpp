#include "config/layout_config.hpp"

#include <algorithm>
#include <cctype>

#include "core/names.hpp"
#include "presets/preset_table.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kLongestStep = std::uint64_t{1} << 40U;

bool is_name(const std::string& text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) == 0 &&
         std::ranges::all_of(text,
                             [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

void read_field(const Setting& setting, LayoutSpec& spec) {
  const std::string& name = setting.key();
  if (!is_name(name))
    setting.refuse("a field's name has letters, digits and '_', and no digit first");
  if (const auto same = std::ranges::find(spec.fields, name, &Field::name);
      same < spec.fields.begin() + LayoutSpec::kBuiltIn) {
    setting.refuse("this field is built in; choose another name");
  } else if (same != spec.fields.end()) {
    // The file's field hides the preset's, so that a preset can gain fields without breaking any
    // file.
    same->name = "preset_" + name;
  }
  if (spec.fields.size() == kMaxFields) {
    setting.refuse(fmt::format("a layout may have {} fields, its preset's included",
                               kMaxFields - LayoutSpec::kBuiltIn));
  }
  setting.allow({"at", "type", "shift", "bits", "skips_zero", "spead_item"});
  if (const Setting* item = setting.find("spead_item")) {
    if (!spec.code.has_spead_items) item->refuse("it needs `preset: spead`");
    setting.forbid({"at", "type", "shift", "bits", "skips_zero"},
                   "an item is found by its id; take its bits apart with `/` and `%`");
    spec.fields[spec.add(Field::coded(name, 48))].spead_item = item->count(1, 0x7fffff);
    return;
  }
  const auto at =
      static_cast<std::uint32_t>(setting.require("at", "0").count(0, kMaxDatagramBytes - 8));
  Field field = setting.require("type", "u16be").as([&](std::string_view type) {
    return Field::of_type(name, at, type);
  });
  if (const Setting* shift = setting.find("shift")) {
    field.shift = static_cast<std::uint32_t>(shift->count(0, field.bits - 1));
    field.bits -= field.shift;
  }
  if (const Setting* bits = setting.find("bits")) {
    field.bits = static_cast<std::uint32_t>(bits->count(1, field.bits));
  }
  if (const Setting* skips_zero = setting.find("skips_zero")) field.skips_zero = skips_zero->flag();
  spec.fields.push_back(field);
}

Expression read_expression(const Setting& setting, const LayoutSpec& spec) {
  return setting.as([&](std::string_view text) { return Expression::parse(text, spec.fields); });
}

std::vector<std::string_view> field_names(const LayoutSpec& spec) {
  std::vector<std::string_view> names;
  names.reserve(spec.fields.size());
  for (const Field& field : spec.fields) names.emplace_back(field.name);
  return names;
}

std::vector<std::size_t> read_field_list(const Setting& list, const LayoutSpec& spec) {
  const std::vector<std::string_view> names = field_names(spec);
  std::vector<std::size_t> fields;
  for (const Setting& item : list.items()) {
    const auto exact = std::ranges::find(names, item.text());
    const std::size_t field =
        exact != names.end() ? static_cast<std::size_t>(exact - names.begin())
                             : item.as([&](std::string_view name) { return choose(name, names); });
    if (std::ranges::count(fields, field) > 0) item.refuse("it is listed twice");
    fields.push_back(field);
  }
  if (fields.size() > kMaxKeptFields)
    list.refuse(fmt::format("it may list {} fields", kMaxKeptFields));
  return fields;
}

void read_accept(const Setting& accept, LayoutSpec& spec) {
  const std::vector<std::string_view> names = field_names(spec);
  accept.allow(names);
  for (const Setting& rule : accept.entries()) {
    const auto field =
        static_cast<std::size_t>(std::ranges::find(names, rule.key()) - names.begin());
    std::vector<std::uint64_t> values;
    for (const Setting& value : rule.items())
      values.push_back(value.count(0, spec.fields[field].highest()));
    if (values.empty()) rule.refuse("it has no value; give one, or remove the key");
    spec.accept.push_back({field, values});
  }
}

void read_payload(const Setting& payload, LayoutSpec& spec) {
  payload.allow({"at", "size", "trailer"});
  spec.payload_at = read_expression(payload.require("at", "8"), spec);
  if (spec.payload_at.range().highest < 0 || spec.payload_at.range().lowest >= kMaxDatagramBytes) {
    payload.find("at")->refuse("it is outside any datagram");
  }
  if (const Setting* size = payload.find("size")) {
    payload.forbid({"trailer"}, "give `size` or `trailer`, not both");
    spec.payload_size = read_expression(*size, spec);
    if (spec.payload_size->range().highest <= 0) size->refuse("it must be above zero");
  }
  if (const Setting* trailer = payload.find("trailer")) {
    spec.trailer = static_cast<std::uint32_t>(trailer->count(0, kMaxDatagramBytes));
  }
}

void read_sequence(const Setting& layout, const Setting& sequence, LayoutSpec& spec) {
  layout.forbid({"frame_id", "position", "frame_step"},
                "`sequence` takes its place; keep one of the two");
  spec.position = Expression();
  if (sequence.text() == "arrival") {
    layout.forbid({"sequence_origin"}, "it needs a counter: `sequence: FIELD`");
    spec.counts = Numbering::Counts::nothing;
    spec.id = Expression();
    return;
  }
  spec.counts = Numbering::Counts::packets;
  spec.id = read_expression(sequence, spec);
  if (const Setting* origin = layout.find("sequence_origin")) {
    const Expression::Range& range = spec.id.range();
    const auto bounded = [](Wide end) {
      return static_cast<std::uint64_t>(std::clamp<Wide>(end, 0, ~std::uint64_t{0}));
    };
    spec.origin = origin->count(bounded(range.lowest), bounded(range.highest));
  }
}

void read_framing(const Setting& layout, bool preset, LayoutSpec& spec) {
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

}  // namespace

std::shared_ptr<const Layout> read_layout(const Setting& layout, const StreamInfo& frame) {
  const auto frame_bytes = static_cast<std::uint32_t>(frame.frame_bytes());
  const Setting* preset = layout.find("preset");
  LayoutSpec spec = read_preset(layout,
                                {"preset", "fields", "accept", "frame_id", "frame_step", "position",
                                 "payload", "sequence", "sequence_origin", "keep", "agree"},
                                frame);
  if (const Setting* fields = layout.find("fields")) {
    for (const Setting& field : fields->entries()) read_field(field, spec);
  }
  if (const Setting* keep = layout.find("keep")) spec.keep = read_field_list(*keep, spec);
  if (const Setting* agree = layout.find("agree"))
    std::ranges::copy(read_field_list(*agree, spec), std::back_inserter(spec.agree));
  if (const Setting* accept = layout.find("accept")) read_accept(*accept, spec);
  const Setting* sequence = layout.find("sequence");
  if (sequence != nullptr) {
    if (spec.code.scatters) sequence->refuse("this preset places each payload itself");
    read_sequence(layout, *sequence, spec);
  } else {
    read_framing(layout, preset != nullptr, spec);
  }
  if (preset == nullptr) read_payload(layout.require("payload", "{at: 8}"), spec);
  const Setting* id = sequence != nullptr ? sequence : layout.find("frame_id");
  return (id != nullptr ? *id : layout).with_location([&] {
    return std::make_shared<const Layout>(spec, frame_bytes);
  });
}

}  // namespace headrace
