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
  [[nodiscard]] std::size_t slot_bytes() const { return round_up<std::size_t>(frame_bytes, 256); }
};

/// Owns the open frames' memory and carries out Work, in order. One thread uses it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Needs fewer than `depth()` pieces of work in flight. `work` may be reused at once; the
  /// packets it points to, only when it has completed.
  virtual void submit(const Work& work) = 0;
  /// How many have completed. It never waits.
  virtual std::uint64_t completed() = 0;

  /// Its operations run after the work that was submitted before them, and before later work.
  virtual Processor& processor() = 0;

  [[nodiscard]] virtual std::uint64_t depth() const = 0;
  /// The payload bytes at which gathering more into one Work stops paying.
  [[nodiscard]] virtual std::size_t work_bytes() const = 0;
};

std::unique_ptr<Backend> make_cpu_backend(const BackendSpec& spec);
/// The GPU is current. Packets and batches must be in pinned or device memory.
std::unique_ptr<Backend> make_cuda_backend(const BackendSpec& spec, const Gpu& gpu);
/// That GPU is current. One thread, of any GPU, may call the result.
Gather make_cuda_gather(int gpu_index);

}  // namespace headrace
