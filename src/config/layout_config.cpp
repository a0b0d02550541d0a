#include "config/layout_config.hpp"

#include <algorithm>

#include "config/clock_config.hpp"
#include "config/field_config.hpp"
#include "config/framing_config.hpp"
#include "presets/preset_table.hpp"

namespace headrace {
namespace {

void read_payload(const Setting& payload, LayoutSpec& spec) {
  payload.allow({"at", "size", "trailer"});
  spec.payload_at = read_expression(payload.require("at", "8"), spec);
  if (spec.payload_at.range().highest < 0 || spec.payload_at.range().lowest >= kMaxDatagramBytes) {
    payload.find("at")->refuse("it is outside any datagram");
  }
  if (const Setting* size = payload.find("size")) {
    if (!spec.records) payload.forbid({"trailer"}, "give `size` or `trailer`, not both");
    spec.payload_size = read_expression(*size, spec);
    if (spec.payload_size->range().highest <= 0) size->refuse("it must be above zero");
  }
  if (spec.records && !spec.payload_size)
    payload.refuse("with `records` it needs `size`, which says where the next record begins");
  if (const Setting* trailer = payload.find("trailer")) {
    spec.trailer = static_cast<std::uint32_t>(trailer->count(0, kMaxDatagramBytes));
  }
}

void read_records(const Setting& records, LayoutSpec& spec) {
  records.allow({"at", "fields"});
  Expression at = read_expression(records.require("at", "12"), spec);
  const std::size_t first = spec.fields.size();
  if (const Setting* fields = records.find("fields")) {
    for (const Setting& field : fields->entries()) {
      if (std::ranges::count(spec.fields, field.key(), &Field::name) > 0)
        field.refuse("the header has a field of this name; choose another");
    }
    read_fields(*fields, true, spec);
  }
  const bool hidden = std::ranges::count(spec.fields, "record", &Field::name) > 0;
  spec.records = {std::move(at), spec.add(Field::coded(hidden ? "preset_record" : "record", 10))};
  for (Field& field : std::span(spec.fields).subspan(first)) field.in_record = true;
}

void check_that_records_differ(const Setting& records, const LayoutSpec& spec) {
  const FieldSet used = spec.id.fields() | spec.position.fields();
  bool differ = spec.counts == Numbering::Counts::nothing;
  for (std::size_t field = 0; field < spec.fields.size(); ++field)
    differ |= used[field] && spec.fields[field].in_record;
  if (!differ) {
    records.refuse(
        "all records of a datagram would go to one place; use one of their fields, or their index "
        "`record`, in `position`, `frame_id`, `sequence` or `byte_offset`");
  }
}

/// The fields that Headrace works out for a frame are kept whether or not `keep` lists them.
void keep_derived_fields(const Setting& layout, LayoutSpec& spec) {
  layout.with_location([&] {
    if (spec.varies_in_length()) spec.keep_length();
    if (layout.find("clock") != nullptr) spec.keep_time();
  });
}

}  // namespace

std::shared_ptr<const Layout> read_layout(const Setting& layout, const StreamInfo& frame,
                                          std::optional<bool> big_endian) {
  const bool preset = layout.find("preset") != nullptr;
  LayoutSpec spec = read_preset(layout,
                                {"preset", "fields", "accept", "frame_id", "frame_step", "position",
                                 "payload", "records", "sequence", "byte_offset", "sequence_origin",
                                 "starts_frame", "ends_frame", "keep", "agree", "clock"},
                                frame, big_endian);
  if (const Setting* fields = layout.find("fields")) read_fields(*fields, false, spec);
  if (preset) layout.forbid({"records"}, "the preset says where the payload is; remove this key");
  const Setting* records = layout.find("records");
  if (records != nullptr) read_records(*records, spec);
  if (const Setting* accept = layout.find("accept"))
    std::ranges::copy(read_field_values(*accept, spec), std::back_inserter(spec.accept));
  const Setting* id = read_framing(layout, spec);
  if (!preset) read_payload(layout.require("payload", "{at: 8}"), spec);
  if (records != nullptr) check_that_records_differ(*records, spec);
  read_clock(layout.find("clock"), frame, spec);
  keep_derived_fields(layout, spec);
  if (const Setting* keep = layout.find("keep")) {
    read_keep(*keep, spec);
    keep_derived_fields(layout, spec);
  }
  if (const Setting* agree = layout.find("agree")) read_agree(*agree, spec);
  return (id != nullptr ? *id : layout).with_location([&] {
    return std::make_shared<const Layout>(spec, static_cast<std::uint32_t>(frame.frame_bytes()));
  });
}

}  // namespace headrace
