#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "headrace/types.hpp"

namespace headrace {

/// Where host memory comes from, when it has to be of a kind that other processes can map.
using HostAllocator = std::function<std::shared_ptr<std::byte>(std::size_t)>;

/// Zeroed memory whose pages are all present, so that using it never faults.
class Buffer {
 public:
  Buffer() = default;
  /// `pinned` and `device` need a current GPU.
  Buffer(MemoryKind kind, std::size_t bytes, const HostAllocator& allocator = {});
  Buffer(Buffer&&) = default;
  Buffer& operator=(Buffer&&) = default;

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] MemoryKind kind() const { return kind_; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t size_ = 0;
  MemoryKind kind_ = MemoryKind::host;
};

}  // namespace headrace
