#include "layout/layout.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

Numbering numbering_of(const LayoutSpec& spec) {
  Numbering numbering{spec.counts, 0, 0, spec.step, spec.origin};
  if (spec.counts == Numbering::Counts::nothing) return numbering;
  if (spec.id.is_constant()) reject("the id must depend on a field, or every frame is the same");
  if (const Expression::Cycle cycle = spec.id.cycle(); cycle.period >> 64 == 0) {
    numbering.lowest = static_cast<std::uint64_t>(cycle.lowest);
    numbering.period = static_cast<std::uint64_t>(cycle.period);
  }
  return numbering;
}

void keep_derived(LayoutSpec& spec, KeepRule rule, const char* name) {
  const auto index = static_cast<std::size_t>(std::ranges::find(spec.fields, rule, &Field::rule) -
                                              spec.fields.begin());
  if (index == spec.fields.size()) {
    if (std::ranges::count(spec.fields, name, &Field::name) > 0)
      reject("frames get the kept field `{}`, so give your field of that name another", name);
    spec.fields[spec.add(Field::coded(name, 64))].rule = rule;
  }
  if (std::ranges::count(spec.keep, index) == 0) spec.keep.push_back(index);
}

}  // namespace

void LayoutSpec::keep_length() { keep_derived(*this, KeepRule::length, "bytes"); }

void LayoutSpec::keep_time() {
  keep_derived(*this, KeepRule::seconds, "time_seconds");
  keep_derived(*this, KeepRule::picoseconds, "time_picoseconds");
}

Layout::Layout(LayoutSpec spec, std::uint32_t frame_bytes)
    : spec_(std::move(spec)), frame_bytes_(frame_bytes), numbering_(numbering_of(spec_)) {
  if (numbering_.period != 0) overshoot_ = static_cast<std::uint64_t>(spec_.id.cycle().overshoot);
  choose_carried_fields();
  FieldSet used = spec_.id.fields() | spec_.position.fields() | spec_.payload_at.fields();
  if (spec_.payload_size) used |= spec_.payload_size->fields();
  if (spec_.records) used |= spec_.records->at.fields();
  if (spec_.epoch_field) used.set(*spec_.epoch_field);
  for (const std::size_t field : carried_fields_) used.set(field);
  for (const LayoutSpec::Accept& rule : spec_.accept) {
    if (spec_.fields[rule.field].in_record) used.set(rule.field);
  }
  for (std::size_t index = 0; index < spec_.fields.size(); ++index) {
    const Field& field = spec_.fields[index];
    if (!used[index] || field.is_coded()) continue;
    FieldsInUse& in_use = field.in_record ? in_record_ : in_header_;
    in_use.fields.push_back(index);
    in_use.bytes = std::max(in_use.bytes, field.end());
  }
}

void Layout::choose_carried_fields() {
  for (const std::size_t field : spec_.keep) {
    const KeepRule rule = spec_.fields[field].rule;
    keeps_time_ |= rule == KeepRule::seconds || rule == KeepRule::picoseconds;
    const bool from_notice = rule == KeepRule::last && spec_.code.ends_frames;
    carries_every_packet_ |= rule != KeepRule::first && !is_derived(rule) && !from_notice;
  }
  FieldSet needed;
  if (keeps_time_) needed = spec_.clock.fields() | spec_.position.fields();
  if (spec_.starts_frame) needed.set(spec_.starts_frame->field);
  if (spec_.ends_frame) needed.set(spec_.ends_frame->field);
  carried_fields_ = spec_.keep;
  for (std::size_t field = 0; field < spec_.fields.size(); ++field) {
    if (needed[field]) carried_fields_.push_back(field);
  }
  carried_fields_.insert(carried_fields_.end(), spec_.agree.begin(), spec_.agree.end());
}

void Layout::derive_fields(std::vector<std::uint64_t>& values, std::int64_t position,
                           std::uint32_t length) const {
  InstrumentClock::Reading time{UINT64_MAX, UINT64_MAX};
  if (keeps_time_) {
    FieldValues packet;  // NOLINT(cppcoreguidelines-pro-type-member-init): the clock's are set.
    for (std::size_t i = spec_.keep.size(); i < values.size(); ++i)
      packet[carried_fields_[i]] = values[i];
    // The fields of a coalesced fragment are its first packet's, even if that was not placed.
    if (spec_.counts == Numbering::Counts::frames)
      position = static_cast<std::int64_t>(spec_.position.evaluate(packet));
    time = spec_.clock.first_sample(packet, position).value_or(time);
  }
  values.resize(spec_.keep.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const KeepRule rule = spec_.fields[spec_.keep[i]].rule;
    if (rule == KeepRule::length) values[i] = length;
    if (rule == KeepRule::seconds) values[i] = time.seconds;
    if (rule == KeepRule::picoseconds) values[i] = time.picoseconds;
  }
}

std::uint32_t Layout::max_bytes_read() const {
  if (spec_.records) return kMaxDatagramBytes;
  std::uint32_t limit = std::max(in_header_.bytes, spec_.code.longest_header);
  for (const LayoutSpec::Accept& rule : spec_.accept)
    limit = std::max(limit, spec_.fields[rule.field].end());
  return limit;
}

std::uint32_t Layout::earliest_payload() const {
  if (spec_.code.make) return spec_.code.shortest_header;
  return static_cast<std::uint32_t>(std::max<Wide>(spec_.payload_at.range().lowest, 0));
}

}  // namespace headrace
