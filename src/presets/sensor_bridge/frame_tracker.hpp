#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "core/clock.hpp"
#include "presets/sensor_bridge/roce_write.hpp"

namespace headrace::sensor_bridge {

/// Works out the frame and the offset of each packet in one run of one queue pair.
///
/// A data packet has only a sequence number and an address, and the addresses of the pages are not
/// known. The tracker therefore assumes where a frame starts when it first sees one of its packets.
/// A further packet joins that frame if its address has advanced by one payload for each sequence
/// number. The metadata says how long the frame was, and so at which sequence number it really
/// started. Only if that agrees is the frame confirmed, so a wrong assumption can cost a frame but
/// never completes a wrong one.
class FrameTracker {
 public:
  enum class Fate : std::uint8_t {
    placed,     ///< For a frame's last packet, this confirms the frame.
    refuted,    ///< It is a last packet, and contradicts where the others were placed.
    too_long,   ///< Its frame is larger than the pipeline's.
    unplaced,   ///< No frame id is left for it, or it precedes the first frame.
    other_run,  ///< It is not from this run, and the tracker is unchanged.
  };
  struct Result {
    Fate fate;
    std::uint64_t id = 0;
    std::uint32_t offset = 0;
  };

  explicit FrameTracker(std::uint32_t frame_bytes);

  Result add_data(const Write& write, Time time);
  /// `length` and `number` are the byte count and the frame number in the metadata.
  Result add_end(const Write& write, Time time, std::uint64_t length, std::uint16_t number);

  /// How many packets like the one just placed may follow it in its frame without being looked at.
  [[nodiscard]] std::uint32_t room_after(const Write& write) const;
  /// Records that `count` such packets did.
  void advance(std::uint32_t count);

  /// How far a sequence number is ahead of the one expected next.
  [[nodiscard]] std::int64_t lead_of(std::uint32_t sequence) const;
  [[nodiscard]] Time last_heard() const { return last_heard_; }

 private:
  /// Sequence numbers are unwrapped here.
  struct Frame {
    std::int64_t id = 0;
    std::int64_t next_id = 0;  ///< Above `id + 1` if the frame number showed more lost frames.
    std::int64_t first = 0;
    std::int64_t furthest = 0;
    std::uint64_t step = 0;  ///< The size of every payload but the last.
    std::optional<std::uint64_t> address;
    std::optional<std::int64_t> end;
    /// The packets before `next_in_order` have all come in order, with this many bytes.
    std::int64_t next_in_order = 0;
    std::uint64_t bytes_in_order = 0;
    /// Its payloads differ in size, so it can be confirmed only if all come in order.
    bool uneven = false;
    bool too_long = false;
    bool confirmed = false;
  };
  using Frames = std::deque<Frame>;
  /// The latest metadata, and the id that its frame number stands for.
  struct Numbered {
    std::int64_t id;
    std::int64_t end;
    std::uint16_t number;
  };

  /// Returns nothing for a packet of another run.
  [[nodiscard]] std::optional<std::int64_t> unwrap(std::uint32_t sequence, Time time) const;
  void note(std::int64_t sequence, Time time);
  /// The last frame that starts no later than this, or null.
  Frame* frame_before(std::int64_t sequence);
  /// Returns nothing if the packet is not of that frame.
  std::optional<Result> join(Frame& frame, std::int64_t sequence, const Write& write);
  /// Starts the frame of a data packet that joins none.
  Frame* start_frame(const Frame* previous, std::int64_t sequence, const Write& write);
  /// Gives the frame an id and stores it. Returns null if no id is free between its neighbours.
  Frame* insert(const Frame* previous, Frame frame);
  [[nodiscard]] static bool agrees(const Frame& frame, std::int64_t sequence, const Write& write,
                                   std::uint64_t length);
  void learn_page(std::uint64_t address, std::uint64_t least_stride);
  void learn_from(const Frame& frame, std::uint64_t length);
  void follow_number(Frame& frame, std::uint16_t number);
  /// The most packets that a frame can have, with its metadata.
  [[nodiscard]] std::int64_t most_packets() const;

  std::uint64_t frame_bytes_;
  std::uint64_t padded_bytes_;
  Frames frames_;  // In the order of their sequence numbers, and of their ids.
  std::int64_t furthest_ = 0;
  Time last_heard_;
  std::uint64_t step_ = 0;
  bool has_been_uneven_ = false;
  std::optional<std::uint64_t> page_;  // The address of some page.
  std::uint64_t page_stride_ = 0;      // A multiple of the distance between pages, or 0.
  // The number of packets in every confirmed frame so far, or 0 if they differed.
  std::optional<std::int64_t> usual_packets_;
  std::optional<Numbered> numbered_;
};

}  // namespace headrace::sensor_bridge
