// RTP streams other than RFC 4175's video. A declared layout describes them.
#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// The packets of one RTP source and payload type.
struct RtpStream {
  /// A packet and the one with the next sequence number.
  struct Step {
    const Sample* from;
    std::uint32_t ticks;
  };

  /// Returns nothing unless nearly all the samples are such a stream. They must have no copies.
  static std::optional<RtpStream> of(const Samples& samples);

  /// Whether each packet has a timestamp of its own, as those of audio do.
  [[nodiscard]] bool is_continuous() const;
  /// A guess with the header's `fields`, to which a caller adds how the packets are joined.
  [[nodiscard]] Guess declare(std::string summary, const std::vector<std::string>& fields) const;

  Samples packets;
  std::vector<Step> steps;
  std::uint32_t header_bytes = 0;
  unsigned payload_type = 0;
  bool has_other_packets = false;
};

/// A stream whose marker bit ends each frame, such as compressed video.
std::optional<Guess> guess_marked_frames(const RtpStream& stream);
/// Uncompressed audio (L16 and L24, as in AES67 and ST 2110-30), or G.711.
std::optional<Guess> guess_audio(const RtpStream& stream);

}  // namespace headrace::inspect
