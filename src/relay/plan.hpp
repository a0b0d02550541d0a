#pragma once

#include <optional>
#include <string>

#include "engine/batch_timer.hpp"
#include "memory/gpu.hpp"
#include "relay/cpu_affinity.hpp"

namespace headrace {

/// The values that a pipeline's defaults and `auto` settings take on this machine.
struct Plan {
  /// Throws InputError for a setting that cannot be honoured here.
  explicit Plan(const Config& config);

  [[nodiscard]] std::optional<int> gpu_index() const {
    return gpu ? std::optional(gpu->index) : std::nullopt;
  }
  /// Returns "cpu" or "cuda:N".
  [[nodiscard]] std::string device() const;
  /// Says what `latency: low` costs.
  [[nodiscard]] std::string describe_polling() const;
  /// Describes each step of the pipeline, for `run --check`.
  [[nodiscard]] std::string describe(const Config& config) const;

  /// The GPU that computes, if any.
  std::optional<Gpu> gpu;
  /// The GPU whose runtime allocates memory. It is also set if the CPU computes into pinned memory.
  std::optional<int> cuda_device;
  MemoryKind packet_memory = MemoryKind::host;
  MemoryKind pool_memory = MemoryKind::host;
  /// The largest size of a frame before the stages.
  std::uint32_t frame_bytes = 0;
  std::uint32_t receive_threads = 1;
  /// These three, and the slots below, are only for a source of packets.
  AssemblyRules rules;
  std::size_t ring_bytes = 0;
  std::size_t all_ring_bytes = 0;
  std::uint32_t batch = 1;
  /// See CpuOptions::threads.
  unsigned compute_threads = 0;
  BatchTimer::Options batch_timing;
  /// The back end's slots: `rules.slots` for open frames, and more for those that have closed.
  std::uint32_t slots = 0;
  /// Further slots, for small frames that arrive together. See `WorkScheduler::Options`.
  std::uint32_t joined_slots = 0;
  /// The size of the pool of finished frames.
  std::size_t pool_bytes = 0;
  CpuAffinity affinity;
  /// The receive threads, the engine and the hub's thread with `latency: low`, and otherwise none.
  std::size_t polling_threads = 0;

 private:
  void choose_device(const Config& config);
  void plan_assembly(const Config& config);
  [[nodiscard]] std::string describe_input(const Config& config) const;
  void divide_memory(const Config& config);
  void choose_timing(const Config& config);
  /// Each kind of slot beyond the minimum takes `most_bytes` at most.
  void allot_slots(std::size_t most_bytes);
  void check_that_it_fits(const Config& config) const;
};

/// The pipeline's `assemble.window`, or the default for its frames.
std::uint32_t window_of(const Config& config);

}  // namespace headrace
