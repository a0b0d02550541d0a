#include "assemble/frame_fields.hpp"

#include <algorithm>

#include "core/spare_fields.hpp"

namespace headrace {

void FrameFields::begin_with(const AssemblyRules& rules, const std::uint64_t* fields,
                             std::int64_t position) {
  if (values_.capacity() == 0) values_ = spare_fields();
  values_.assign(fields, fields + rules.kept_fields);
  first_at_ = last_at_ = position;
  begun_ = true;
}

void FrameFields::combine(const AssemblyRules& rules, const Fragment& fragment,
                          std::int64_t position) {
  if (!begun_) begin_with(rules, fragment.kept, position);
  const std::size_t sets = rules.fields_of_every_packet ? fragment.count : 1;
  for (std::size_t field = 0; field < rules.kept_fields; ++field) {
    std::uint64_t& value = values_[field];
    const auto of_packet = [&](std::size_t packet) {
      return fragment.kept[packet * rules.carried_fields() + field];
    };
    switch (rules.keep_rules[field]) {
      case KeepRule::last:
        if (position >= last_at_ && !rules.awaits_end) value = of_packet(sets - 1);
        break;
      case KeepRule::bitwise_or:
        for (std::size_t i = 0; i < sets; ++i) value |= of_packet(i);
        break;
      case KeepRule::least:
        for (std::size_t i = 0; i < sets; ++i) value = std::min(value, of_packet(i));
        break;
      case KeepRule::greatest:
        for (std::size_t i = 0; i < sets; ++i) value = std::max(value, of_packet(i));
        break;
      default:
        if (position < first_at_) value = of_packet(0);
    }
  }
  first_at_ = std::min(first_at_, position);
  last_at_ = std::max(last_at_, position);
}

void FrameFields::add_end(const AssemblyRules& rules, const std::uint64_t* fields) {
  for (std::size_t field = 0; field < rules.keep_rules.size(); ++field) {
    if (rules.keep_rules[field] == KeepRule::last)
      values_[field] = fields != nullptr ? fields[field] : 0;
  }
}

}  // namespace headrace
