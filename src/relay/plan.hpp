#pragma once

#include <optional>
#include <string>

#include "memory/gpu.hpp"
#include "relay/cpu_affinity.hpp"

namespace headrace {

/// What a pipeline's `auto`s and defaults come to on this machine.
struct Plan {
  /// Throws InputError for a setting that cannot be honoured here.
  explicit Plan(const Config& config);

  [[nodiscard]] std::optional<int> gpu_index() const {
    return gpu ? std::optional(gpu->index) : std::nullopt;
  }
  /// "cpu" or "cuda:N".
  [[nodiscard]] std::string device() const;
  /// For `run --check`: the way of the data, step by step.
  [[nodiscard]] std::string describe(const Config& config) const;

  /// The GPU that computes, and the one whose runtime pins memory even if the CPU computes.
  std::optional<Gpu> gpu;
  std::optional<int> cuda_device;
  MemoryKind packet_memory = MemoryKind::host;
  MemoryKind pool_memory = MemoryKind::host;
  AssemblyRules rules;
  std::size_t ring_bytes = 0;
  std::uint32_t batch = 1;
  /// For finished frames; the open ones have `rules.slots` of their own.
  std::size_t pool_bytes = 0;
  CpuAffinity affinity;

 private:
  void choose_device(const Config& config);
  void divide_memory(const Config& config);
  void check_that_it_fits(const Config& config) const;
};

}  // namespace headrace
