#pragma once

#include <cstdint>
#include <optional>

#include "presets/rfc4175/rtp_header.hpp"

namespace headrace::rtp {

/// Learns how a sender numbers the lines of interlaced video, which no header says.
///
/// Most senders count within each field (0, 1, 2), which looks the same as progressive video.
/// Others count within the picture: 0, 2, 4 in the first field, and 1, 3, 5 in the second. Two
/// lines that were sent one after the other show which it is, and line 0 means the same in both, so
/// a stream that arrives in order is placed correctly from its first packet.
class LineNumbering {
 public:
  enum class Within : std::uint8_t { field, picture };

  /// A frame has `rows` lines.
  explicit LineNumbering(std::uint32_t rows) : rows_(rows) {}

  /// Learns from a packet. Returns false if that shows that earlier packets of the same field were
  /// put in the wrong rows.
  bool follow(const Header& header);
  /// Takes over what another reader of the same sender has learnt.
  void adopt(Within within) { adopted_ = within; }

  /// Whether the video has been seen to be progressive, so that only a second field needs `follow`.
  [[nodiscard]] bool is_progressive() const {
    return known_ == Within::field && !second_field_seen_;
  }
  [[nodiscard]] std::optional<Within> known() const { return known_; }
  [[nodiscard]] std::uint32_t row_of(std::uint32_t line) const {
    return known_ == Within::picture ? line / 2 : line;
  }

 private:
  void learn(const Segment& segment, std::optional<std::uint32_t> line_before);

  std::uint32_t rows_;
  std::optional<Within> known_;
  std::optional<Within> adopted_;  // It takes effect with the next packet.
  bool second_field_seen_ = false;
  // The previous packet.
  std::optional<std::uint32_t> field_id_;
  std::uint16_t sequence_ = 0;
  std::uint32_t line_ = 0;
  bool past_line_0_ = false;  // Whether its field has had a line whose row depends on `known_`.
};

}  // namespace headrace::rtp
