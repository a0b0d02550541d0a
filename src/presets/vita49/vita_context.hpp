// What a radio's context packets say about its data packets, and from when on.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "presets/vita49/vita_header.hpp"

namespace headrace::vita {

/// Context packets count frequencies in this part of a hertz.
inline constexpr std::uint32_t kStepsPerHertz = 1U << 20U;

/// Rounds to whole hertz. A negative frequency gives 0.
std::uint64_t in_hertz(Wide steps);

/// How samples lie in a payload. All of its bits are 0 until a context packet has given them.
struct PayloadFormat {
  enum class Items : std::uint8_t {
    signed_integers = 0,
    float32 = 0x0e,
    unsigned_integers = 0x10,
  };

  [[nodiscard]] bool is_known() const { return words != 0; }
  [[nodiscard]] bool is_complex() const { return (words >> 61U & 3U) != 0; }
  [[nodiscard]] Items items() const { return static_cast<Items>(words >> 56U & 0x1fU); }
  /// The depth of a real sample, or of one part of a complex one.
  [[nodiscard]] std::uint32_t item_bits() const { return (words >> 32U & 0x3fU) + 1; }
  /// The room that an item takes, with its tags and spare bits.
  [[nodiscard]] std::uint32_t field_bits() const { return (words >> 38U & 0x3fU) + 1; }
  /// The bits for each sample time. It is 0 if those are not evenly spaced in the payload.
  [[nodiscard]] std::uint64_t sample_bits() const;
  bool operator==(const PayloadFormat&) const = default;

  std::uint64_t words = 0;
};

/// Frequencies are in steps, and 0 until they are known.
struct Context {
  /// Takes the values that a context packet has, and leaves the others. `packet` begins with the
  /// packet's header. Returns false, having changed nothing, if it ends before those values do.
  bool update(const Header& header, Bytes packet);
  /// Takes from `earlier` the values that the packet of the last `update` did not have.
  void inherit(const Context& earlier);
  [[nodiscard]] Wide frequency() const { return Wide{rf_reference} + rf_offset; }
  [[nodiscard]] bool has_values_of(const Context& other) const;

  std::int64_t bandwidth = 0;
  std::int64_t rf_reference = 0;
  std::int64_t rf_offset = 0;
  std::int64_t sample_rate = 0;
  PayloadFormat format;
  std::uint32_t stated = 0;  ///< The bits of CIF0 for the values that its own packet had.
};

/// The recent contexts of each stream. All receive threads share it.
///
/// A context holds from its timestamp on, since it may arrive ahead of the data that it describes.
/// If its timestamp cannot be compared with the data's, it holds from its arrival.
class ContextHistory {
 public:
  /// The fractions of one second's timestamps from `first` to before `end`.
  struct Span {
    [[nodiscard]] bool has(std::uint64_t fraction) const { return fraction - first < end - first; }

    std::uint64_t first = 0;
    std::uint64_t end = UINT64_MAX;
  };

  /// Returns what Context::update does.
  bool add(const Header& header, Bytes packet);
  /// Returns a stream's context at the time of a data packet. It narrows `span` to the fractions
  /// that have the same one.
  Context at(std::uint32_t stream_id, const Header& data, Span& span);
  /// It changes whenever `at` may give a new answer, and is 0 until there is any context.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }

 private:
  using Stamp = std::pair<std::uint64_t, std::uint64_t>;  // Seconds and fraction.
  struct Change {
    Stamp stamp;
    Context context;
  };
  struct Changes {
    /// Whether the packet's timestamp is on the clock of these changes.
    [[nodiscard]] bool can_time(const Header& header) const;
    /// Returns what Context::update does, and sets `changed` if `at` may give a new answer.
    bool insert(const Header& header, Bytes packet, bool& changed);

    std::optional<Fraction> clock;  // It is unset if the timestamps have no seconds.
    std::vector<Change> in_order;   // It is never empty.
    Stamp in_effect{};              // Of the latest change that any data has had.
    // A context from before that change, which is a late copy unless the data goes back too.
    std::optional<Change> after_restart;
  };

  std::mutex mutex_;
  std::map<std::uint32_t, Changes> streams_;
  std::atomic<std::uint64_t> version_ = 0;
};

}  // namespace headrace::vita
