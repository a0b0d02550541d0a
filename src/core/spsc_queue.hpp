#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

namespace headrace {

/// A bounded, lock-free queue with one producer and one consumer. Both push or pop several items at
/// a time, to touch the shared indices less often.
template <typename T>
class SpscQueue {
 public:
  explicit SpscQueue(std::size_t capacity) : items_(std::bit_ceil(capacity)) {}

  [[nodiscard]] std::size_t capacity() const { return items_.size(); }
  [[nodiscard]] std::size_t size() const {
    const std::size_t read = read_.load(std::memory_order_acquire);
    return written_.load(std::memory_order_acquire) - read;
  }
  [[nodiscard]] std::size_t room() const { return capacity() - size(); }

  /// The producer must have checked `room`.
  void push(std::span<const T> items) {
    std::size_t at = written_.load(std::memory_order_relaxed);
    for (const T& item : items) items_[at++ & (capacity() - 1)] = item;
    written_.store(at, std::memory_order_release);
  }

  /// Gives the consumer an item to read or change. `index` must be below `size`.
  T& operator[](std::size_t index) {
    return items_[(read_.load(std::memory_order_relaxed) + index) & (capacity() - 1)];
  }
  void pop(std::size_t count) {
    read_.store(read_.load(std::memory_order_relaxed) + count, std::memory_order_release);
  }

 private:
  static constexpr std::size_t kCacheLine = 128;

  std::vector<T> items_;
  alignas(kCacheLine) std::atomic<std::size_t> written_{0};
  alignas(kCacheLine) std::atomic<std::size_t> read_{0};
};

}  // namespace headrace
