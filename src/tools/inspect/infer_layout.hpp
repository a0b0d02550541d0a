// Proposes layouts for an unknown header. Whether they hold is for a trial to find out.
#pragma once

#include <optional>
#include <vector>

#include "presets/guess.hpp"
#include "presets/sample.hpp"
#include "tools/inspect/rtp.hpp"

namespace headrace::inspect {

struct Proposal {
  Guess guess;
  /// How much to prefer it to others that fit the capture equally well.
  double preference = 1;
};

/// Studies how the bytes of a stream change from packet to packet. The samples must outlive it.
class LayoutSearch {
 public:
  explicit LayoutSearch(const Samples& samples);

  /// The layout of a format that has no preset, but is unmistakable. No search improves on it.
  [[nodiscard]] std::optional<Guess> recognised() const;
  /// The layouts that explain all packets with one or two fields.
  [[nodiscard]] std::vector<Proposal> simple() const;
  /// The layouts that explain one part of the frames, or one stretch of the capture. They take
  /// longer to find, and are for streams with several parts, restarts or counters that roll over.
  [[nodiscard]] std::vector<Proposal> thorough() const;
  /// The frames that the packets would belong to if most of them were lost.
  [[nodiscard]] std::vector<Proposal> sparse() const;
  /// Frames that are the turns of an angle. A position within frames may look like one.
  [[nodiscard]] std::optional<Guess> by_angle() const;
  /// Joins the packets as they arrive. There is no such guess if every packet is empty.
  [[nodiscard]] std::optional<Guess> without_counter() const;
  /// The fraction of packets that are lost, if a running counter in the header shows it.
  [[nodiscard]] std::optional<double> loss() const;

 private:
  Samples originals_;  // The samples without their copies.
  std::optional<RtpStream> rtp_;
  std::uint32_t full_ = 0;
  /// The sizes that a frame's last packet may have, after a 0 for none.
  std::vector<std::uint32_t> last_sizes_;
};

}  // namespace headrace::inspect
