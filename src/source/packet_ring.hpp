#pragma once

#include <atomic>
#include <cstdint>

#include "core/doorbell.hpp"
#include "core/units.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// A ring buffer for packets. A receive thread fills it, and the engine frees it in the same order.
/// The head and the tail count bytes since the start, and never wrap. A mark is a value of the
/// head.
class PacketRing {
 public:
  PacketRing(MemoryKind kind, std::size_t bytes)
      : buffer_(kind, bytes + kGuard), capacity_(bytes) {}

  /// Returns where `bytes` contiguous bytes can be written, or null if that many are not free. It
  /// skips the end of the buffer if that is too short.
  std::byte* reserve(std::size_t bytes) {
    const std::size_t to_end = capacity_ - head() % capacity_;
    const std::size_t skipped = to_end < bytes ? to_end : 0;
    if (head() + skipped + bytes > tail() + capacity_) return nullptr;
    commit(skipped);
    return buffer_.data() + head() % capacity_;
  }
  /// Marks the first `bytes` of the reserved space as used.
  void commit(std::size_t bytes) { head_.store(head() + bytes, std::memory_order_relaxed); }
  /// The mark for everything that has been committed so far.
  [[nodiscard]] std::uint64_t head() const { return head_.load(std::memory_order_relaxed); }
  /// Waits until some space is freed, or for the timeout.
  void wait(Duration timeout) { returned_.wait(timeout); }

  /// Frees everything before the mark.
  void give_back(std::uint64_t mark) {
    tail_.store(mark, std::memory_order_release);
    returned_.notify();
  }

  /// The latest mark that was given back.
  [[nodiscard]] std::uint64_t tail() const { return tail_.load(std::memory_order_acquire); }
  [[nodiscard]] std::size_t used() const {
    const std::uint64_t freed = tail();
    return head() - freed;
  }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] std::byte* data() const { return buffer_.data(); }

 private:
  // One copy to the GPU may span small gaps between packets. This padding is larger than such a
  // gap, so that no copy spans two rings.
  static constexpr std::size_t kGuard = 128 * kKiB;

  Buffer buffer_;
  std::size_t capacity_;
  alignas(128) std::atomic<std::uint64_t> head_{0};
  alignas(128) std::atomic<std::uint64_t> tail_{0};
  Doorbell returned_;
};

}  // namespace headrace
