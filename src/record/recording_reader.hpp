#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/clock.hpp"
#include "core/frame_burst.hpp"
#include "core/restart_counter.hpp"
#include "record/frame_store.hpp"

namespace headrace {

/// Reads a recording of any format and release as one relay's stream. Its frames are as consumers
/// expect them: restart counts never fall, ids rise within a run, and missing ranges are in order
/// and inside the frame. Its memory does not grow with the file.
class RecordingReader {
 public:
  struct Limits {
    std::size_t frames;
    /// How far a frame's time may be from that of the first.
    Duration spread = Duration::max();
  };

  /// Throws InputError. The other methods throw Error for damage further into the file.
  explicit RecordingReader(ReplayOptions options);

  [[nodiscard]] const FrameStore::Contents& contents() const { return contents_; }
  /// The size of the next frame, or nothing at the end.
  std::optional<std::uint64_t> next_size();
  /// Reads as many frames as fit into `memory` and the limits. It leaves `data` to the caller.
  FrameBurst read(std::span<std::byte> memory, const Limits& limits);
  /// The events after the last frame. Call it once `next_size` has returned nothing.
  std::vector<StreamEvent> take_last_events() { return std::exchange(position_.events, {}); }
  /// The frames lost so far. At the end, that includes those after the last frame.
  [[nodiscard]] std::uint64_t lost() const { return position_.lost; }

 private:
  struct Position {
    /// Whether `next_` has a frame that has not been given out.
    bool holds_frame = false;
    bool ended = false;
    std::uint64_t frames = 0;
    RestartCounter restarts;
    /// From the frame before the last to the last, or 0 if that begins a run.
    std::uint64_t id_rise = 0;
    std::uint64_t lost = 0;
    /// The events before `next_`, which have not been given out.
    std::vector<StreamEvent> events;
  };

  template <typename Work>
  auto naming_the_file(const Work& work);
  void check_stream();
  void survey();
  void take_id_step(std::uint64_t smallest, std::uint64_t divisor);
  void check_checksum(const StoredPlace& place);
  bool peek();
  bool next_of_relay();
  void check_next();
  void size_chunk();
  void take_events(std::vector<StoredEvent> events);
  void follow_run();
  void add_lost(std::uint64_t frames);
  void load(std::span<const FrameInfo> frames, std::byte* to);
  void load_chunk(const StoredPlace& place, const FrameInfo& frame, std::byte* to);
  void load_values(std::span<const StoredPlace> places, std::span<std::byte> to);
  void load_sparse(std::span<const StoredPlace> places, std::span<const FrameInfo> frames,
                   std::byte* to);

  ReplayOptions options_;
  std::unique_ptr<FrameStore> store_;
  FrameStore::Contents contents_;
  std::uint64_t dense_bytes_ = 0;
  std::optional<std::uint64_t> relay_;
  /// It is 0 unless losses are counted from the ids.
  std::uint64_t id_step_ = 0;
  Position position_;
  StoredFrame next_;
  std::string valid_meta_;
  std::vector<StoredPlace> places_;
  std::vector<std::uint32_t> indices_;
  std::vector<std::byte> values_;
  std::vector<std::uint32_t> widened_;
};

}  // namespace headrace
