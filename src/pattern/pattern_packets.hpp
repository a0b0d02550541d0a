#pragma once

#include <cstdint>
#include <span>

#include "layout/header_writer.hpp"
#include "pattern/cycle.hpp"
#include "pattern/pattern.hpp"
#include "pattern/signal.hpp"

namespace headrace {

/// The test pattern, cut into a layout's packets. A packet consists of a short head that is written
/// each time, a body that points into a table, and zeros. Several threads may share one object.
class PatternPackets {
 public:
  struct Packet {
    std::uint32_t head_bytes;
    Bytes body;
    std::uint32_t zeros;

    [[nodiscard]] std::size_t size() const { return head_bytes + body.size() + zeros; }
  };

  /// If there is a `signal`, it replaces the pattern. It must be in the wire's byte order.
  PatternPackets(HeaderWriter writer, bool big_endian, Signal signal = {});

  [[nodiscard]] const HeaderWriter& writer() const { return writer_; }
  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] std::uint32_t longest_head() const { return longest_head_; }
  /// The bodies repeat after this many frames.
  [[nodiscard]] std::size_t period() const {
    return signal_.empty() ? Pattern::kPhases : signal_.size() / writer_.layout().frame_bytes();
  }

  /// Frames of one phase have the same bodies.
  [[nodiscard]] std::size_t phase(std::uint64_t frame) const {
    return plays_signal() ? frame % period()
                          : pattern_.frame(writer_.frame_id(frame)).id % Pattern::kPhases;
  }
  [[nodiscard]] bool plays_signal() const { return !signal_.empty(); }

  /// Writes the head into `head`, which has `longest_head()` bytes.
  Packet make(std::byte* head, std::uint64_t frame, std::size_t piece, std::uint64_t epoch) const;

 private:
  /// The bytes of a frame from `position` on, without their stamps.
  [[nodiscard]] const std::byte* body_at(std::uint64_t frame, Pattern::Frame content,
                                         std::uint32_t position) const;
  /// Computes the pattern word by word, as stamps need.
  void stamp(std::byte* to, Pattern::Frame content, std::uint32_t position,
             std::uint32_t size) const;

  HeaderWriter writer_;
  Pattern pattern_;
  Cycle cycle_;
  Signal signal_;
  std::uint32_t stamped_bytes_;  // How far into a run its stamp may reach.
  std::uint32_t longest_head_;
};

/// A DQRI source epoch that no earlier sender has used.
std::uint64_t fresh_epoch();

}  // namespace headrace
