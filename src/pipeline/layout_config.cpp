#include "pipeline/layout_config.hpp"

#include <algorithm>
#include <cctype>

#include "core/names.hpp"
#include "layout/dqri.hpp"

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
  if (std::ranges::find(spec.fields, name, &Field::name) != spec.fields.end()) {
    setting.refuse("this field is built in or comes with the preset; choose another name");
  }
  if (spec.fields.size() == kMaxFields) {
    setting.refuse(fmt::format("a layout may have {} fields", kMaxFields - LayoutSpec::kBuiltIn));
  }
  setting.allow({"at", "type", "shift", "bits", "skips_zero"});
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

void read_accept(const Setting& accept, LayoutSpec& spec) {
  std::vector<std::string_view> names;
  names.reserve(spec.fields.size());
  for (const Field& field : spec.fields) names.emplace_back(field.name);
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

std::shared_ptr<const Layout> read_layout(const Setting& layout, std::uint32_t frame_bytes) {
  LayoutSpec spec;
  const Setting* preset = layout.find("preset");
  if (preset != nullptr) {
    static_cast<void>(preset->choice({"dqri"}));
    spec = preset->blame([&] { return dqri_layout(frame_bytes); });
    layout.forbid({"payload"}, "the preset says where the payload is; remove this key");
  }
  if (const Setting* keep = layout.find("keep"); keep != nullptr && !keep->items().empty()) {
    keep->refuse("this version cannot carry header fields to consumers; remove the key");
  }
  layout.allow({"preset", "fields", "accept", "frame_id", "frame_step", "position", "payload",
                "sequence", "sequence_origin", "keep"});
  if (const Setting* fields = layout.find("fields")) {
    for (const Setting& field : fields->entries()) read_field(field, spec);
  }
  if (const Setting* accept = layout.find("accept")) read_accept(*accept, spec);
  const Setting* sequence = layout.find("sequence");
  if (sequence != nullptr) {
    read_sequence(layout, *sequence, spec);
  } else {
    read_framing(layout, preset != nullptr, spec);
  }
  if (preset == nullptr) read_payload(layout.require("payload", "{at: 8}"), spec);
  const Setting* id = sequence != nullptr ? sequence : layout.find("frame_id");
  return (id != nullptr ? *id : layout).blame([&] {
    return std::make_shared<const Layout>(spec, frame_bytes);
  });
}

}  // namespace headrace
