// What a recording format implements so that its files can be replayed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "record/recorded_stream.hpp"
#include "record/stored_event.hpp"

namespace headrace {

inline constexpr std::size_t kMostStoredFields = 1024;
inline constexpr std::size_t kMostRangesOfAFrame = std::size_t{1} << 22U;

struct ReplayOptions {
  std::filesystem::path path;
  /// The metadata lines of a .npy file, if not its sidecar. An empty path means none at all.
  std::optional<std::filesystem::path> metadata;
  /// Whose frames to replay, of a file that has those of several relays.
  std::optional<std::uint64_t> relay;
  /// The length of a frame, for a SigMF recording.
  std::optional<std::uint64_t> samples;
};

/// Where a frame's values are.
struct StoredPlace {
  std::uint64_t index = 0;
  /// A sparse frame's share of all the values in the file.
  std::uint64_t first_value = 0;
  std::uint64_t values = 0;
  std::optional<std::uint32_t> checksum;
};

/// A frame as a file describes it. RecordingReader checks it, and gives it its size and parts.
struct StoredFrame {
  FrameInfo info;
  StoredPlace place;
  bool complete = true;
  std::uint64_t relay = 0;
  /// How many frames its relay lost just before it.
  std::uint64_t gap = 0;
  std::string meta;
  /// What happened just before it, to any relay.
  std::vector<StoredEvent> events;
};

/// An open file of frames. Its methods throw Error with a cause, to which RecordingReader adds the
/// name of the file.
class FrameStore {
 public:
  enum class Gaps : std::uint8_t { stored, where_ids_skip, unknown };

  struct Contents {
    RecordedStream stream;
    Gaps gaps = Gaps::stored;
    bool has_times = true;
    /// What the user should know of this file's shortcomings.
    std::vector<std::string> warnings;
  };

  virtual ~FrameStore() = default;

  [[nodiscard]] const Contents& contents() const { return contents_; }
  /// Fills in the next frame, which comes in empty. Returns false at the end.
  virtual bool next(StoredFrame& frame) = 0;
  virtual void rewind() = 0;
  /// The frames that a relay lost after its last one. Call it once `next` has returned false.
  virtual std::uint64_t gap_at_end(std::uint64_t relay) = 0;
  /// The events after the last frame. Call it once `next` has returned false.
  virtual std::vector<StoredEvent> events_at_end() { return {}; }
  /// The size of a compressed frame. A format that has none needs no override.
  virtual std::uint64_t chunk_bytes(const StoredPlace& /*place*/) { return 0; }
  /// Reads a compressed frame into exactly `chunk_bytes`.
  virtual void read_chunk(const StoredPlace& /*place*/, std::span<std::byte> /*to*/) {}
  /// Reads the values of consecutive frames, as `stored_type_of` their type and back to back.
  virtual void read_values(std::span<const StoredPlace> places, std::span<std::byte> to) = 0;
  /// Reads the indices of consecutive sparse frames. A format that has none needs no override.
  virtual void read_indices(std::span<const StoredPlace> /*places*/,
                            std::span<std::uint32_t> /*to*/) {}

 protected:
  Contents contents_;
};

}  // namespace headrace
