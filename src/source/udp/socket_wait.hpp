#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/polling.hpp"
#include "source/feed.hpp"

namespace headrace {

/// Has one thread wait between reads. The thread reads its sockets in rounds, and waits before each
/// round for as long as the busiest socket allows.
class SocketWait {
 public:
  /// What a read suggests, from the longest wait to none.
  enum class Traffic : std::uint8_t { idle, light, heavy };

  /// Lets messages accumulate. Waking a thread for each message takes time from the thread that
  /// delivers it. Both that and spinning were measured to be slower.
  static void nap() { pause_for(50us); }

  /// No wait is longer than `tick`.
  explicit SocketWait(Duration tick) : tick_(tick) {}

  /// Returns the socket's place in each round.
  std::size_t add(int socket) {
    sockets_.push_back(socket);
    return sockets_.size() - 1;
  }

  /// Waits if this read begins a round. The wait comes before a read and not after it, so that the
  /// packets that were read do not wait too.
  void before_read(std::size_t place) {
    if (std::exchange(last_place_, place) < place) return;
    const Traffic busiest = std::exchange(busiest_, Traffic::idle);
    if (busiest == Traffic::idle) return wait_readable(sockets_, idle_wait(last_packet_, tick_));
    last_packet_ = now();
    if (busiest == Traffic::light) nap();
  }
  void after_read(Traffic traffic) { busiest_ = std::max(busiest_, traffic); }

 private:
  Duration tick_;
  std::vector<int> sockets_;
  std::size_t last_place_ = 0;
  Traffic busiest_ = Traffic::heavy;
  Time last_packet_;
};

}  // namespace headrace
