#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "core/datagram.hpp"
#include "core/guarded.hpp"
#include "source/arrival_clock.hpp"

namespace headrace {

/// One datagram as it was read from a socket, or several that the kernel had merged.
struct ReceivedMessage {
  [[nodiscard]] std::size_t datagrams() const {
    return size <= segment ? 1 : (size + segment - 1) / segment;
  }

  /// Null if the message was counted but not kept.
  const std::byte* data = nullptr;
  std::uint32_t size = 0;
  /// The size of each datagram but the last. It is at least 1.
  std::uint32_t segment = 1;
  /// The time of day at which it arrived, since 1970.
  std::optional<Duration> stamp;
  Flow flow;
  /// The number of the read that took it, which ArrivalOrder sets.
  std::uint64_t read = 0;
  /// When it arrived by the NIC's clock, or 0.
  Duration nic_stamp{};
};

/// Puts the messages that several threads read from one socket back in the order of their arrival.
///
/// Threads that read at once get the socket's messages in turns, so the kernel's stamps have to
/// order them. What remains is to know that no earlier message is still in another thread's hands.
/// Reads are numbered as they end. A read is *settled* once every read that began before its end
/// has ended too. Since a socket is a queue, all that came before its messages is then here. The
/// messages are sorted by their stamps, and released up to the first whose read is not settled.
///
/// No clock decides when to release, so a delayed thread delays messages but never reorders them.
/// With one thread, each read is settled as it ends, and nothing is sorted.
class ArrivalOrder {
 public:
  explicit ArrivalOrder(std::size_t threads);

  /// A thread calls this before it reads. If that returns false, too many messages are waiting
  /// already. Otherwise the thread must call `end_read`.
  bool begin_read(std::size_t thread);
  /// Returns the read's number. A read without messages has the number of the one before.
  std::uint64_t end_read(std::size_t thread, std::span<const ReceivedMessage> messages);

  // One thread calls the rest.

  /// Returns the next messages in order, which stay until `pop`. It has the clock look at the time
  /// of day, so that their stamps can be converted.
  std::span<const ReceivedMessage> released(ArrivalClock& clock);
  void pop(std::size_t count) { next_ += count; }
  /// Whether some of the messages that `released` last returned are left.
  [[nodiscard]] bool has_released() const { return next_ < released_.size(); }
  /// Every message of this read and of the earlier ones has been popped.
  [[nodiscard]] std::uint64_t popped_read() const {
    return has_released() ? popped_read_ : released_read_;
  }
  /// Whether all that was read has been popped, and `released` last found no thread reading.
  [[nodiscard]] bool empty() const { return all_settled_ && !has_released(); }

 private:
  static constexpr std::uint64_t kNotReading = std::numeric_limits<std::uint64_t>::max();

  struct Reads {
    /// For each thread, the number of the last read that had ended when it began its own.
    std::vector<std::uint64_t> began_after;
    std::uint64_t ended = 0;
    std::vector<ReceivedMessage> messages;
    std::size_t unsettled = 0;
  };

  std::size_t threads_;
  Guarded<Reads> reads_;
  std::vector<ReceivedMessage> unsettled_;
  std::vector<ReceivedMessage> released_;
  std::size_t next_ = 0;
  std::uint64_t settled_read_ = 0;
  std::uint64_t released_read_ = 0;
  std::uint64_t popped_read_ = 0;
  bool all_settled_ = true;
};

}  // namespace headrace
