#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/units.hpp"
#include "memory/buffer.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace {

/// Brings device memory into host buffers, from which UCX then sends it to one consumer. A UCX
/// without CUDA cannot receive a transfer that starts in device memory, even into host memory.
class HostStaging {
 public:
  struct Staged {
    Buffer buffer;
    ucx::Registration registration;
  };

  /// No new batch should be staged while more than this is in flight, as the buffers are kept.
  static constexpr std::uint64_t kMostInFlight = 32 * kMiB;

  /// Returns a buffer that begins with a copy of `bytes`, and is reused once the result has been
  /// dropped. Throws Error if there is no memory for it.
  std::shared_ptr<const Staged> stage(const ucx::Context& context, Bytes bytes);

 private:
  std::vector<std::shared_ptr<const Staged>> buffers_;
};

}  // namespace headrace
