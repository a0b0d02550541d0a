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
#include "layout/instrument_clock.hpp"

namespace headrace {

/// Where a datagram's bytes belong, as a pipeline file or a preset declares it.
struct LayoutSpec {
  /// Every layout's first fields. They are not read from the header.
  static constexpr std::size_t kLength = 0;
  static constexpr std::size_t kPort = 1;
  static constexpr std::size_t kSender = 2;
  static constexpr std::size_t kGroup = 3;
  static constexpr std::size_t kBuiltIn = 4;
  static constexpr std::uint32_t kMaxRecords = 1024;

  struct Accept {
    std::size_t field;
    std::vector<std::uint64_t> values;
  };

  /// A datagram that is a run of records, each with fields and a payload of its own.
  struct Records {
    Expression at;
    std::size_t index_field;  ///< The field that counts the records of a datagram.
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
    bool ends_frames = false;        ///< See ParsedHeader::frame_length. `keep_length` sets it up.
    std::uint32_t max_records = 1;   ///< See ParsedHeader::next_record. Up to kMaxRecords.
  };

  /// Adds a field and returns its index.
  std::size_t add(Field field) {
    fields.push_back(std::move(field));
    return fields.size() - 1;
  }

  /// Adds the field `bytes`, a frame's length, unless it is there already, and keeps it.
  void keep_length();
  /// Does the same for `time_seconds` and `time_picoseconds`, which `clock` gives.
  void keep_time();
  [[nodiscard]] bool is_delimited() const { return starts_frame || ends_frame; }
  [[nodiscard]] bool varies_in_length() const { return is_delimited() || code.ends_frames; }

  std::vector<Field> fields{Field::coded("length", 16), Field::coded("port", 16),
                            Field::coded("sender", 48), Field::coded("group", 32)};
  std::size_t declared_fields = 0;  ///< How many of them the pipeline file has added.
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
  std::optional<Records> records;
  std::optional<Boundary> starts_frame;
  std::optional<Boundary> ends_frame;
  InstrumentClock clock;          ///< It is read only if a time is kept.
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
  /// The declared fields that locate a payload or are carried, in the header or in each record.
  struct FieldsInUse {
    std::vector<std::size_t> fields;
    std::uint32_t bytes = 0;  ///< The length that covers them.
  };
  [[nodiscard]] const FieldsInUse& in_header() const { return in_header_; }
  [[nodiscard]] const FieldsInUse& in_record() const { return in_record_; }
  /// The fields that go to the assembler with a fragment: the kept ones, those that the clock and
  /// the frames' boundaries need, and then the agreed ones.
  [[nodiscard]] const std::vector<std::size_t>& carried_fields() const { return carried_fields_; }
  /// Whether a kept field depends on all the packets of a frame.
  [[nodiscard]] bool carries_every_packet() const { return carries_every_packet_; }
  /// Whether each packet of this coalesced fragment has its own set of carried fields.
  [[nodiscard]] bool carries_every_packet_of(const Fragment& fragment) const {
    return carries_every_packet_ || has_own_id(fragment);
  }
  /// See `AssemblyRules::derive_fields`.
  void derive_fields(std::vector<std::uint64_t>& values, std::int64_t position,
                     std::uint32_t length) const;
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
    const std::size_t records = spec_.records ? LayoutSpec::kMaxRecords : spec_.code.max_records;
    return records * ((spec_.code.scatters ? ParsedHeader::kMaxSegments : 1) +
                      (spec_.code.ends_frames ? 1 : 0));
  }
  [[nodiscard]] std::unique_ptr<Format> make_format() const {
    return spec_.code.make ? spec_.code.make(spec_) : nullptr;
  }

 private:
  void choose_carried_fields();

  LayoutSpec spec_;
  std::uint32_t frame_bytes_;
  Numbering numbering_;
  std::uint64_t overshoot_ = 0;
  FieldsInUse in_header_;
  FieldsInUse in_record_;
  std::vector<std::size_t> carried_fields_;
  bool carries_every_packet_ = false;
  bool keeps_time_ = false;
};

}  // namespace headrace
