#pragma once

#include <atomic>
#include <cstdint>

#include "core/doorbell.hpp"
#include "core/units.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// Packet memory that one thread fills and another gives back, both in order.
class PacketRing {
 public:
  PacketRing(MemoryKind kind, std::size_t bytes)
      : buffer_(kind, bytes + kGuard), capacity_(bytes) {}

  /// Where `bytes` can be written in one piece; null while they are not free.
  std::byte* reserve(std::size_t bytes) {
    const std::size_t to_end = capacity_ - head() % capacity_;
    const std::size_t skipped = to_end < bytes ? to_end : 0;
    if (head() + skipped + bytes > tail() + capacity_) return nullptr;
    commit(skipped);
    return buffer_.data() + head() % capacity_;
  }
  void commit(std::size_t bytes) { head_.store(head() + bytes, std::memory_order_relaxed); }
  /// Stands for everything committed so far.
  [[nodiscard]] std::uint64_t head() const { return head_.load(std::memory_order_relaxed); }
  void wait(Duration timeout) { returned_.wait(timeout); }

  /// Frees everything before a value that `head` had.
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
  // Keeps two rings further apart than the gaps that one copy to the GPU may bridge.
  static constexpr std::size_t kGuard = 128 * kKiB;

  Buffer buffer_;
  std::size_t capacity_;
  alignas(128) std::atomic<std::uint64_t> head_{0};
  alignas(128) std::atomic<std::uint64_t> tail_{0};
  Doorbell returned_;
};

}  // namespace headrace
