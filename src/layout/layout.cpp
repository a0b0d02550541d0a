#include "layout/layout.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

Numbering numbering_of(const LayoutSpec& spec) {
  Numbering numbering{spec.counts, 0, 0, spec.step, spec.origin};
  if (spec.counts == Numbering::Counts::nothing) return numbering;
  if (spec.id.is_constant()) reject("the id must depend on a field, or every frame is the same");
  const Expression::Range& range = spec.id.range();
  const Wide period = range.highest - range.lowest + range.stride;
  if (period >> 64 == 0) {
    numbering.lowest = static_cast<std::uint64_t>(range.lowest);
    numbering.period = static_cast<std::uint64_t>(period);
  }
  return numbering;
}

}  // namespace

struct Layout::Reading {
  FieldValues values;
  const LayoutSpec::Accept* refused_by;
  const char* failed_check;
  Wide payload_at;
  Wide payload_size;
  Wide position;
};

Layout::Layout(LayoutSpec spec, std::uint32_t frame_bytes)
    : spec_(std::move(spec)),
      frame_bytes_(frame_bytes),
      numbering_(numbering_of(spec_)),
      header_bytes_(spec_.code.header_bytes) {
  FieldSet used = spec_.id.fields() | spec_.position.fields() | spec_.payload_at.fields();
  if (spec_.payload_size) used |= spec_.payload_size->fields();
  if (spec_.epoch_field) used.set(*spec_.epoch_field);
  for (std::size_t field = LayoutSpec::kBuiltIn; field < spec_.fields.size(); ++field) {
    if (!used[field]) continue;
    fields_in_use_.push_back(field);
    header_bytes_ = std::max(header_bytes_, spec_.fields[field].end());
  }
}

Verdict Layout::read(Bytes datagram, std::uint16_t port, Reading& reading) const {
  FieldValues& values = reading.values;
  values[LayoutSpec::kLength] = datagram.size();
  values[LayoutSpec::kPort] = port;
  // Filtering comes first: other traffic may be shorter than this format's header.
  bool cut_short = datagram.size() < header_bytes_;
  for (const LayoutSpec::Accept& rule : spec_.accept) {
    if (rule.field >= LayoutSpec::kBuiltIn) {
      if (spec_.fields[rule.field].end() > datagram.size()) {
        cut_short = true;
        continue;
      }
      values[rule.field] = spec_.fields[rule.field].read(datagram);
    }
    if (std::ranges::find(rule.values, values[rule.field]) == rule.values.end()) {
      reading.refused_by = &rule;
      return Verdict::filtered;
    }
  }
  reading.payload_at = -1;
  if (cut_short) return Verdict::too_short;
  reading.failed_check = spec_.code.check != nullptr ? spec_.code.check(datagram) : nullptr;
  for (const std::size_t field : fields_in_use_) {
    values[field] = spec_.fields[field].read(datagram);
    if (values[field] < spec_.fields[field].lowest()) {
      reading.failed_check = "a field declared with `skips_zero` is 0";
    }
  }
  if (reading.failed_check != nullptr) return Verdict::failed_check;

  reading.payload_at = spec_.payload_at.evaluate(values);
  const Wide available = Wide{datagram.size()} - spec_.trailer - reading.payload_at;
  reading.payload_size = spec_.payload_size ? spec_.payload_size->evaluate(values) : available;
  if (reading.payload_at < 0 || reading.payload_size <= 0 || reading.payload_size > available) {
    return Verdict::too_short;
  }
  reading.position = spec_.position.evaluate(values);
  const bool inside =
      reading.position >= 0 && reading.position + reading.payload_size <= frame_bytes_;
  return inside || spec_.counts != Numbering::Counts::frames ? Verdict::fragment
                                                             : Verdict::outside_frame;
}

Verdict Layout::parse(Bytes datagram, std::uint16_t port, Fragment& fragment) const {
  Reading reading;  // Left unset: clearing it would cost more than the parsing.
  const Verdict verdict = read(datagram, port, reading);
  if (verdict != Verdict::fragment) return verdict;
  fragment.data = datagram.data() + reading.payload_at;
  fragment.size = static_cast<std::uint16_t>(reading.payload_size);
  fragment.position = static_cast<std::uint32_t>(reading.position);
  fragment.id = static_cast<std::uint64_t>(spec_.id.evaluate(reading.values));
  fragment.epoch = spec_.epoch_field ? reading.values[*spec_.epoch_field] : 0;
  return verdict;
}

std::string Layout::explain(Bytes datagram, std::uint16_t port) const {
  Reading reading{};
  const std::string subject = fmt::format("a datagram of {} bytes", datagram.size());
  switch (read(datagram, port, reading)) {
    case Verdict::filtered:
      return fmt::format("{} has `{}` = {}, but layout.accept wants {}", subject,
                         spec_.fields[reading.refused_by->field].name,
                         reading.values[reading.refused_by->field],
                         fmt::join(reading.refused_by->values, " or "));
    case Verdict::too_short:
      if (reading.payload_at < 0) {
        return fmt::format(
            "{} is too short for the header that the layout reads; if it is other "
            "traffic, leave it out with layout.accept",
            subject);
      }
      return fmt::format(
          "{} is too short: layout.payload needs {}", subject,
          reading.payload_at + std::max<Wide>(reading.payload_size, 1) + spec_.trailer);
    case Verdict::failed_check:
      return fmt::format("{} does not fit the layout: {}", subject, reading.failed_check);
    case Verdict::outside_frame:
      return fmt::format(
          "{} puts {} bytes at position {}, outside a frame of {} bytes; check "
          "frame.shape, frame.dtype, layout.position and the fields' byte order",
          subject, reading.payload_size, reading.position, frame_bytes_);
    case Verdict::fragment:
      break;
  }
  return {};
}

}  // namespace headrace
