#include "config/assembly_rules.hpp"

#include <algorithm>

namespace headrace {
namespace {

/// The boundary, with its field given as an index among the carried ones.
std::optional<Boundary> as_carried(std::optional<Boundary> boundary, const Layout& layout) {
  const std::vector<std::size_t>& carried = layout.carried_fields();
  if (boundary) {
    boundary->field =
        static_cast<std::size_t>(std::ranges::find(carried, boundary->field) - carried.begin());
  }
  return boundary;
}

}  // namespace

AssemblyRules assembly_rules_of(const Layout& layout) {
  const LayoutSpec& spec = layout.spec();
  AssemblyRules rules{layout.numbering(), layout.frame_bytes()};
  rules.kept_fields =
      static_cast<std::uint32_t>(layout.carried_fields().size() - spec.agree.size());
  for (const std::size_t field : spec.agree) rules.agreed_fields.push_back(spec.fields[field].name);
  rules.may_overrun = spec.code.may_overrun;
  rules.awaits_end = spec.code.ends_frames;
  rules.starts_frame = as_carried(spec.starts_frame, layout);
  rules.ends_frame = as_carried(spec.ends_frame, layout);
  rules.fields_of_every_packet = layout.carries_every_packet();

  std::vector<KeepRule> keep_rules(rules.kept_fields, KeepRule::first);
  std::ranges::transform(spec.keep, keep_rules.begin(),
                         [&](std::size_t field) { return spec.fields[field].rule; });
  if (rules.kept_fields > spec.keep.size() || std::ranges::any_of(keep_rules, is_derived)) {
    rules.derive_fields = [&layout](std::vector<std::uint64_t>& values, std::int64_t position,
                                    std::uint32_t length) {
      layout.derive_fields(values, position, length);
    };
  }
  const auto combines = [](KeepRule rule) { return rule != KeepRule::first && !is_derived(rule); };
  if (std::ranges::any_of(keep_rules, combines)) rules.keep_rules = std::move(keep_rules);
  return rules;
}

}  // namespace headrace
