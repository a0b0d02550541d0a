// The fields that describe a data packet's samples: their frequency, their rate and their time.
#pragma once

#include <memory>
#include <vector>

#include "layout/layout.hpp"
#include "presets/vita49/vita_context.hpp"

namespace headrace::vita {

/// Sets those fields, for one receive thread. A copy shares the context packets of the original.
/// It takes a lock only when a stream's context or second changes.
class SignalFields {
 public:
  /// Adds the fields to a layout, keeps those that users read, and fills in the layout's clock.
  /// `declared_bits` are the bits of a sample time until context says, or 0 if they are not known.
  SignalFields(LayoutSpec& spec, std::vector<std::uint32_t> streams, std::uint64_t declared_bits);

  /// Returns the fields of a new stream, for the layout with the pipeline file's changes applied.
  [[nodiscard]] SignalFields for_stream(const LayoutSpec& spec) const;

  /// `packet` is as much of a context packet as the CPU can read.
  void add_context(const Header& header, Bytes packet);
  void set(const Header& data, FieldValues& values);
  /// Does the same for a packet that differs from the previous one only in its count and fraction.
  /// Returns false if that packet needs `set`.
  bool step(std::uint64_t fraction, FieldValues& values) const {
    if (tick_rate_ != 0) values[first_field_ + kTicks] = fraction;
    return span_.has(fraction);
  }

 private:
  enum Offset : std::uint8_t {
    kTicks,
    kTickRate,
    kExactRate,
    kSampleBits,
    kSampleRate,
    kFrequency,
    kBandwidth,
    kFrequencyOfStream,
  };
  static constexpr std::size_t kMaxFrequencies = 8;

  /// With the fraction, this decides a data packet's fields.
  struct Key {
    std::uint64_t version = 0;
    std::uint32_t stream_id = 0;
    std::optional<std::uint32_t> seconds;
    Fraction fraction_kind = Fraction::none;
    bool has_stream_id = false;

    bool operator==(const Key&) const = default;
  };

  void look_up(const Key& key, const Header& data);

  std::vector<std::uint32_t> streams_;
  std::size_t first_field_;
  std::size_t field_count_;
  std::uint64_t declared_bits_;
  std::uint64_t declared_rate_ = 0;  // It is in steps, and 0 unless the pipeline file gives it.
  bool declares_tick_rate_ = false;
  std::shared_ptr<ContextHistory> history_;
  bool warned_ = false;

  // These hold for the packets that have `key_` and lie in `span_`.
  std::optional<Key> key_;
  ContextHistory::Span span_;
  std::uint64_t tick_rate_ = 0;
  std::array<std::uint64_t, kFrequencyOfStream + kMaxFrequencies> values_{};
};

}  // namespace headrace::vita
