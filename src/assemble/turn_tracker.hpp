#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace headrace {

/// Follows a field that rises through each frame and then falls, such as a lidar's azimuth. At the
/// start and the end of a stream no fall is seen, and this says whether a turn is whole even so.
class TurnTracker {
 public:
  /// Call it for each packet of a frame.
  void add(std::uint64_t angle) {
    if (packets_++ == 0) {
      first_ = angle;
    } else if (angle > latest_) {
      step_ = std::min(step_.value_or(UINT64_MAX), angle - latest_);
    }
    latest_ = angle;
    greatest_ = std::max(greatest_, angle);
  }
  void end_frame() {
    packets_before_ = packets_;
    end_before_.reset();
    if (packets_ > 2 * kPacketsOfOverlap)
      end_before_ = latest_ - std::min(latest_, 2 * step_.value_or(0));
    packets_ = 0;
    step_.reset();
  }
  /// Says that the frame which ended last was complete.
  void confirm_turn() {
    ++turns_;
    fewest_ = std::min(fewest_, packets_before_);
    most_ = std::max(most_, packets_before_);
  }

  /// Whether the frame's first angle leaves no room for a packet before it.
  [[nodiscard]] bool begins_turn() const { return first_ < step_.value_or(1); }
  /// Whether the frame is as long as earlier turns, which were all alike, and reaches as far.
  [[nodiscard]] bool ends_turn() const {
    return turns_ >= 2 && most_ - fewest_ <= 1 && packets_ >= fewest_ &&
           greatest_ - latest_ < step_.value_or(1);
  }
  /// Whether a fall to this angle is too small for a new turn, as when two packets swap.
  [[nodiscard]] bool is_small_fall(std::uint64_t angle) const {
    return packets_ > 0 && angle > first_ && latest_ - angle < greatest_ / 2;
  }
  /// Whether a packet of the turn before may still arrive, behind the first ones of this turn.
  [[nodiscard]] bool may_overlap() const { return end_before_ && packets_ <= kPacketsOfOverlap; }
  /// Whether this is such a packet. A leap alone may only be a sector that the lidar leaves out.
  [[nodiscard]] bool is_of_turn_before(std::uint64_t angle) const {
    return may_overlap() && packets_ > 0 && angle >= end_before_ && angle > latest_ &&
           angle - latest_ > greatest_ / 2;
  }

 private:
  static constexpr std::uint64_t kPacketsOfOverlap = 4;

  std::optional<std::uint64_t>
      end_before_;  // The angle of the last few packets of the turn before.
  std::uint64_t first_ = 0;
  std::uint64_t latest_ = 0;
  std::optional<std::uint64_t> step_;  // The smallest rise within the frame.
  std::uint64_t packets_ = 0;
  std::uint64_t packets_before_ = 0;
  std::uint64_t greatest_ = 0;
  std::uint64_t turns_ = 0;
  std::uint64_t fewest_ = UINT64_MAX;
  std::uint64_t most_ = 0;
};

}  // namespace headrace
