#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/fragment.hpp"
#include "core/part_grid.hpp"
#include "layout/expression.hpp"
#include "layout/field.hpp"
#include "layout/format.hpp"

namespace headrace {

/// Where a datagram's bytes belong, as a pipeline file or a preset declares it.
struct LayoutSpec {
  /// Every layout's first two fields. They are not read from the header.
  static constexpr std::size_t kLength = 0;
  static constexpr std::size_t kPort = 1;
  static constexpr std::size_t kBuiltIn = 2;

  struct Accept {
    std::size_t field;
    std::vector<std::uint64_t> values;
  };

  /// The code that a preset adds where declared fields are not enough. Its format finds the
  /// payload.
  struct Code {
    /// Makes the format, from the layout with the pipeline file's changes applied.
    std::function<std::unique_ptr<Format>(const LayoutSpec&)> make;
    std::uint32_t shortest_header = 0;
    std::uint32_t longest_header = 0;
    bool scatters = false;           ///< A payload may have several segments.
    bool needs_order = false;        ///< One thread has to see all packets of a flow.
    bool counts_from_first = false;  ///< Frames start at the first packet seen.
    bool flags_high_gain = false;    ///< Payloads in Jungfrau's high gain are flagged.
    bool has_spead_items = false;    ///< A field may name a `spead_item`.
    bool flips_tiles = false;        ///< A sender may fill its lines from the last to the first.
    bool may_overrun = false;        ///< See AssemblyRules::may_overrun.
  };

  /// Adds a field and returns its index.
  std::size_t add(Field field) {
    fields.push_back(std::move(field));
    return fields.size() - 1;
  }

  std::vector<Field> fields{Field::coded("length", 16), Field::coded("port", 16)};
  std::vector<Accept> accept;
  std::vector<std::size_t> keep;
  std::vector<std::size_t> agree;  ///< All packets of a frame have the same values in these.
  Numbering::Counts counts = Numbering::Counts::frames;
  Expression id;  ///< The frame's id, or the packet's where packets are counted.
  std::uint64_t step = 1;
  std::uint64_t step_to_send = 10;  ///< The step that `send` uses where steps may be uneven.
  std::optional<std::uint64_t> origin;
  std::optional<std::size_t> epoch_field;
  Expression position;
  Expression payload_at;
  std::optional<Expression> payload_size;
  std::uint32_t trailer = 0;
  std::optional<PartGrid> parts;  ///< Set if the layout knows the detector's geometry.
  Code code;
};

/// A spec that has been checked against a frame's size. A Parser applies it.
class Layout {
 public:
  /// Throws InputError if the ids cannot be followed.
  Layout(LayoutSpec spec, std::uint32_t frame_bytes);

  [[nodiscard]] const LayoutSpec& spec() const { return spec_; }
  [[nodiscard]] const Numbering& numbering() const { return numbering_; }
  [[nodiscard]] bool has_own_id(const Fragment& fragment) const {
    return numbering_.has_own_id(fragment.size, frame_bytes_);
  }
  /// The id of a packet with these fields, within the numbering's period.
  [[nodiscard, gnu::always_inline]] std::uint64_t id_of(const FieldValues& values) const {
    const auto id = static_cast<std::uint64_t>(spec_.id.evaluate(values));
    const bool beyond = id - numbering_.lowest - numbering_.period < overshoot_;
    return beyond && spec_.id.is_about_to_wrap(values) ? id - numbering_.period : id;
  }
  [[nodiscard]] std::uint32_t frame_bytes() const { return frame_bytes_; }
  /// The declared fields that locate a payload or are kept, and the header length that covers them.
  [[nodiscard]] const std::vector<std::size_t>& fields_in_use() const { return fields_in_use_; }
  [[nodiscard]] std::uint32_t header_bytes() const { return header_bytes_; }
  /// The fields that go to the assembler with a fragment: the kept ones, and then the agreed ones.
  [[nodiscard]] const std::vector<std::size_t>& carried_fields() const { return carried_fields_; }
  /// A parser reads no further into a datagram than the first, and no payload starts before the
  /// second.
  [[nodiscard]] std::uint32_t max_bytes_read() const;
  [[nodiscard]] std::uint32_t earliest_payload() const;
  [[nodiscard]] bool counts_from_first() const {
    return spec_.code.counts_from_first ||
           (spec_.counts != Numbering::Counts::frames && !spec_.origin);
  }
  /// Whether whole frames can be spread over ports or threads, which may begin in any order.
  [[nodiscard]] bool can_be_spread() const {
    return numbering_.can_be_spread() && !counts_from_first();
  }
  [[nodiscard]] std::size_t max_fragments() const {
    return spec_.code.scatters ? ParsedHeader::kMaxSegments : 1;
  }
  [[nodiscard]] std::unique_ptr<Format> make_format() const {
    return spec_.code.make ? spec_.code.make(spec_) : nullptr;
  }

 private:
  LayoutSpec spec_;
  std::uint32_t frame_bytes_;
  Numbering numbering_;
  std::uint64_t overshoot_ = 0;
  std::vector<std::size_t> fields_in_use_;
  std::vector<std::size_t> carried_fields_;
  std::uint32_t header_bytes_ = 0;
};

}  // namespace headrace
