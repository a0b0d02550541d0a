// The messages that a detector sends, read and checked.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "core/frame_limits.hpp"
#include "core/units.hpp"
#include "headrace/types.hpp"

namespace headrace::stream2 {

/// There is room for the largest frame, and for a start message with masks and flat fields.
inline constexpr std::size_t kLargestMessage = kLargestFrame + 16 * kMiB;
/// Image ids and counts are below this, so that sums of them cannot overflow.
inline constexpr std::uint64_t kMostImages = std::uint64_t{1} << 40U;

struct SeriesName {
  std::uint64_t id = 0;
  /// It tells a restarted detector's series from earlier ones with the same number.
  std::string unique_id;

  bool operator==(const SeriesName&) const = default;
};

struct Start {
  SeriesName series;
  /// It is 0 if the sender does not say.
  std::uint64_t images = 0;
  /// Rows and columns.
  std::vector<std::uint64_t> shape;
  /// Older firmware does not say.
  std::optional<DType> dtype;
  std::vector<std::string> channels;
  /// A JSON object with the message's fields, other than its type and its tables.
  std::string metadata = "{}";
  /// The fields for which the metadata had no room.
  std::vector<std::string> left_out;
};

/// The pixels of one threshold. Decompressing them cannot fail.
struct Channel {
  enum class Codec : std::uint8_t { none, bslz4, lz4 };

  std::string name;
  ArrayType type;
  Codec codec = Codec::none;
  /// What bitshuffle took for the size of an element.
  std::size_t element_bytes = 0;
  Bytes data;
};

struct Image {
  SeriesName series;
  std::uint64_t id = 0;
  /// As `kFieldNames` lists them.
  std::vector<std::uint64_t> fields;
  /// A JSON object with the message's `user_data`, or no text.
  std::string meta;
  /// It is set if that had no room in a frame's meta.
  bool lacks_user_data = false;
  std::vector<Channel> channels;

  Time received;
  /// The message, into which the channels point.
  std::shared_ptr<const void> owner;
  std::size_t message_bytes = 0;
};

struct End {
  SeriesName series;
};

/// A message of a type that only some senders have, such as Jungfraujoch's `calibration`.
struct Other {
  std::string type;
};

using Message = std::variant<Other, Start, Image, End>;

/// Throws Error, with a clause that says what is wrong with "it". An image points into `encoded`.
Message parse_message(Bytes encoded);

}  // namespace headrace::stream2
