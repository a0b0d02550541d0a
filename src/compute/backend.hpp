#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "compute/processor.hpp"
#include "compute/transform.hpp"
#include "compute/work.hpp"
#include "memory/gather.hpp"
#include "memory/gpu.hpp"

namespace headrace {

struct BackendSpec {
  std::uint32_t frame_bytes = 0;
  std::uint32_t slots = 0;
  Transform transform;

  /// Slots start on a boundary that suits vector loads.
  static std::size_t slot_bytes_for(std::size_t frame_bytes) {
    return round_up<std::size_t>(frame_bytes, 256);
  }
  [[nodiscard]] std::size_t slot_bytes() const { return slot_bytes_for(frame_bytes); }
};

/// Owns the memory of the open frames, and carries out each Work in the order of submission. One
/// thread uses a Backend.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Fewer than `depth()` submissions may be in flight when this is called. `work` may be reused at
  /// once, but the packets that it points to must stay until it has completed.
  virtual void submit(const Work& work) = 0;
  /// Returns how many submissions have completed. It never waits.
  virtual std::uint64_t completed() = 0;

  /// The processor has a queue of its own, so submissions do not wait for its work.
  virtual Processor& processor() = 0;
  /// Makes the processor's later work wait for all submissions so far. The caller does not wait.
  virtual void hand_over() = 0;
  /// Waits for all submissions, and for the processor.
  virtual void wait() noexcept = 0;

  [[nodiscard]] virtual std::uint64_t depth() const = 0;
  /// The number of payload bytes beyond which a larger Work is no faster.
  [[nodiscard]] virtual std::size_t work_bytes() const = 0;
};

std::unique_ptr<Backend> make_cpu_backend(const BackendSpec& spec, const CpuOptions& options = {});
/// The GPU must be current. Packets and batches must be in pinned or device memory.
std::unique_ptr<Backend> make_cuda_backend(const BackendSpec& spec, const Gpu& gpu);
/// That GPU must be current. One thread may call the result, whichever GPU is current on it.
Gather make_cuda_gather(int gpu_index);

}  // namespace headrace
