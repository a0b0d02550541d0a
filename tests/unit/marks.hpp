// A test pattern whose bytes identify their frame and offset, in any kind of memory.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "headrace/subscriber.hpp"
#include "memory/gpu.hpp"

namespace headrace::test {

// The period is a prime, so that data which is misplaced by a power of two does not pass.
inline constexpr std::size_t kMarkPeriod = 1'000'003;

inline std::vector<std::byte> marks_of(std::uint64_t id, std::size_t bytes) {
  std::vector<std::uint64_t> words(std::min(bytes, kMarkPeriod) / 8 + 1);
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = (id + 1 + (i << 32U)) * 0x9e3779b97f4a7c15;
  const auto* first = reinterpret_cast<const std::byte*>(words.data());
  return {first, first + std::min(bytes, kMarkPeriod)};
}

inline void copy(std::byte* to, const std::byte* from, std::size_t bytes, MemoryKind memory) {
  if (memory == MemoryKind::device) return gpu::copy(to, from, bytes);
  std::memcpy(to, from, bytes);
}

inline void mark(std::byte* data, std::size_t bytes, std::uint64_t id, MemoryKind memory) {
  const std::vector<std::byte> marks = marks_of(id, bytes);
  for (std::size_t done = 0; done < bytes; done += marks.size()) {
    copy(data + done, marks.data(), std::min(marks.size(), bytes - done), memory);
  }
}

inline bool is_marked(const Array& array, std::uint64_t id) {
  const std::size_t bytes = array.type.size_bytes();
  const std::vector<std::byte> marks = marks_of(id, bytes);
  std::vector<std::byte> found(marks.size());
  for (std::size_t done = 0; done < bytes; done += marks.size()) {
    const std::size_t size = std::min(marks.size(), bytes - done);
    copy(found.data(), static_cast<const std::byte*>(array.data) + done, size, array.memory);
    if (std::memcmp(found.data(), marks.data(), size) != 0) return false;
  }
  return true;
}

/// Part k of frame n has the marks of n + k.
inline bool is_intact(const Batch& batch) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    std::uint64_t id = batch.frames()[i].id;
    for (const Array& array : batch.arrays(i)) {
      if (!is_marked(array, id++)) return false;
    }
  }
  return true;
}

}  // namespace headrace::test
