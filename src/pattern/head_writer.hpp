#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "pattern/pattern_packets.hpp"

namespace headrace {

/// Rewrites the header and the stamp of packets whose bodies are already in place, which is many
/// times faster than making the packets again.
///
/// Most of a header differs from the same header of the first frame by bits that depend only on the
/// frame. The rest are counters that run on from frame to frame, which differ by a number that
/// depends only on the frame. The writer finds both from a frame's first packet, and checks them on
/// its last. Where a frame's id is just such a counter, it needs neither packet.
class HeadWriter {
 public:
  HeadWriter(const PatternPackets& packets, std::uint64_t epoch);

  /// Prepares for a frame. It returns false if the frame's packets have to be made one by one.
  bool begin(std::uint64_t frame);
  /// Rewrites the packets with `count` indices from `piece` on, which lie `stride` apart. They must
  /// already hold those of a frame with the same `phase`, in buffers of whole words.
  void write(std::byte* packet, std::size_t stride, std::size_t piece, std::size_t count) const;

 private:
  /// A declared field that rises evenly from frame to frame.
  struct Counter {
    const Field* field;
    std::uint64_t per_frame;
    std::uint64_t change = 0;
  };

  /// Whether the prediction is right for every packet of each of these frames.
  bool predicts_frames(std::initializer_list<std::uint64_t> frames);
  [[nodiscard]] Bytes first_header(std::size_t piece) const {
    return std::as_bytes(std::span(first_frame_).subspan(piece * words_, words_));
  }
  void make_header(std::span<std::uint64_t> header, std::uint64_t frame, std::size_t piece) const;
  void predict_header(std::byte* packet, std::size_t piece) const;
  bool predicts(std::size_t piece);

  const PatternPackets& packets_;
  const HeaderWriter& writer_;
  std::uint64_t epoch_;
  std::size_t pieces_;  // Those with a payload. A packet that only ends a frame is written anew.
  std::size_t words_;   // How many words a header touches.
  std::uint64_t payload_bits_;              // The bits of the last of those that are payload.
  std::vector<std::uint64_t> first_frame_;  // Empty if the layout does not allow this shortcut.
  std::vector<Counter> counters_;
  bool only_counters_change_ = true;
  std::uint64_t frame_ = 0;
  std::uint64_t stamp_base_ = 0;
  std::vector<std::uint64_t> change_;
  std::vector<std::uint64_t> made_;
  std::vector<std::uint64_t> predicted_;
};

}  // namespace headrace
