#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "assemble/assembly_rules.hpp"

namespace headrace {

/// Gathers one frame's kept fields from those of its packets.
class FrameFields {
 public:
  void clear() { begun_ = false; }

  /// Takes the fields of a fragment, which may be coalesced. Its first payload begins at
  /// `position`, which is negative if that is in an earlier frame.
  void add(const AssemblyRules& rules, const Fragment& fragment, std::int64_t position) {
    if (rules.kept_fields == 0) return;
    if (!rules.keep_rules.empty()) return combine(rules, fragment, position);
    if (!begun_ || position < first_at_) begin_with(rules, fragment.kept, position);
  }
  /// Takes the `last` fields from the notice that ends the frame, or zeros if `fields` is null. A
  /// packet must have been added.
  void add_end(const AssemblyRules& rules, const std::uint64_t* fields);
  /// Says that the packets' positions in the frame turned out not to be known.
  void forget_position() { first_at_ = kUnknownPosition; }

  /// Returns the values for `FrameInfo::fields`, for a frame with `length` bytes of data.
  std::vector<std::uint64_t> take(const AssemblyRules& rules, std::uint32_t length) {
    if (rules.derive_fields) rules.derive_fields(values_, first_at_, length);
    return std::move(values_);
  }

 private:
  void begin_with(const AssemblyRules& rules, const std::uint64_t* fields, std::int64_t position);
  void combine(const AssemblyRules& rules, const Fragment& fragment, std::int64_t position);

  std::vector<std::uint64_t> values_;
  std::int64_t first_at_ = 0;
  std::int64_t last_at_ = 0;
  bool begun_ = false;
};

}  // namespace headrace
