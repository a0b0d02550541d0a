#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

namespace headrace {

/// Counts the frames lost since the consumer's stream began, over any number of connections.
class GapCounter {
 public:
  void connected_to(std::uint64_t relay) {
    if (relay == std::exchange(relay_, relay)) return;
    earlier_ = gaps();
    first_.reset();
    latest_ = 0;
    // Frames that a restarted relay lost before this consumer reconnected are gaps too.
    if (begun_) first_ = 0;
  }
  /// Without this call, counting begins at the first frame.
  void begin_at(std::uint64_t lost) {
    if (!first_) first_ = latest_ = lost;
  }
  void saw(std::uint64_t lost_before_first, std::uint64_t lost_before_last) {
    // The first frame may have waited at the relay from before the consumer joined.
    first_ = std::min(first_.value_or(lost_before_first), lost_before_first);
    begun_ = true;
    latest_ = lost_before_last;
  }
  void ended(std::uint64_t lost) { latest_ = std::max(latest_, lost); }
  [[nodiscard]] std::uint64_t gaps() const { return earlier_ + (first_ ? latest_ - *first_ : 0); }

 private:
  std::uint64_t relay_ = 0;
  bool begun_ = false;
  std::uint64_t earlier_ = 0;
  std::optional<std::uint64_t> first_;
  std::uint64_t latest_ = 0;
};

}  // namespace headrace
