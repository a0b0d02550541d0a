#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "core/bytes.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Supplies a Buffer's host memory when it has to be of a kind that other processes can map.
using HostAllocator = std::function<std::shared_ptr<std::byte>(std::size_t)>;

/// Zeroed memory whose pages are all present, so that using it never faults.
class Buffer {
 public:
  Buffer() = default;
  /// `pinned` and `device` need a current GPU.
  Buffer(MemoryKind kind, std::size_t bytes, const HostAllocator& allocator = {})
      : Buffer(kind, bytes, allocator, true) {}
  /// Skips the zeroing, for memory that is about to be overwritten. Its pages may not be present.
  static Buffer untouched(MemoryKind kind, std::size_t bytes) { return {kind, bytes, {}, false}; }
  Buffer(Buffer&&) = default;
  Buffer& operator=(Buffer&&) = default;

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  template <typename T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data());
  }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] Bytes bytes() const { return {data(), size_}; }
  [[nodiscard]] MemoryKind kind() const { return kind_; }

 private:
  Buffer(MemoryKind kind, std::size_t bytes, const HostAllocator& allocator, bool touch);

  std::shared_ptr<std::byte> memory_;
  std::size_t size_ = 0;
  MemoryKind kind_ = MemoryKind::host;
};

}  // namespace headrace
