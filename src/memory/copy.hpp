#pragma once

#include <cstring>

#include "core/bytes.hpp"
#include "memory/gpu.hpp"

namespace headrace {

/// Copies bytes, and returns when they have arrived. `on_device` says whether either end is device
/// memory. CUDA is not called otherwise, so this works where there is no GPU.
inline void copy_bytes(std::byte* to, Bytes from, bool on_device) {
  if (from.empty()) return;
  if (on_device) {
    gpu::copy(to, from.data(), from.size());
  } else {
    std::memcpy(to, from.data(), from.size());
  }
}

}  // namespace headrace
