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

}  // namespace

Layout::Layout(LayoutSpec spec, std::uint32_t frame_bytes)
    : spec_(std::move(spec)), frame_bytes_(frame_bytes), numbering_(numbering_of(spec_)) {
  if (numbering_.period != 0) overshoot_ = static_cast<std::uint64_t>(spec_.id.cycle().overshoot);
  FieldSet used = spec_.id.fields() | spec_.position.fields() | spec_.payload_at.fields();
  if (spec_.payload_size) used |= spec_.payload_size->fields();
  if (spec_.epoch_field) used.set(*spec_.epoch_field);
  carried_fields_ = spec_.keep;
  carried_fields_.insert(carried_fields_.end(), spec_.agree.begin(), spec_.agree.end());
  for (const std::size_t field : carried_fields_) used.set(field);
  for (std::size_t field = 0; field < spec_.fields.size(); ++field) {
    if (!used[field] || spec_.fields[field].is_coded()) continue;
    fields_in_use_.push_back(field);
    header_bytes_ = std::max(header_bytes_, spec_.fields[field].end());
  }
}

std::uint32_t Layout::max_bytes_read() const {
  std::uint32_t limit = std::max(header_bytes_, spec_.code.longest_header);
  for (const LayoutSpec::Accept& rule : spec_.accept)
    limit = std::max(limit, spec_.fields[rule.field].end());
  return limit;
}

std::uint32_t Layout::earliest_payload() const {
  if (spec_.code.make) return spec_.code.shortest_header;
  return static_cast<std::uint32_t>(std::max<Wide>(spec_.payload_at.range().lowest, 0));
}

}  // namespace headrace
