#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "memory/gpu.hpp"
#include "tools/bench/result.hpp"

namespace headrace::bench {

struct Options {
  bool quick = false;
  std::optional<Gpu> gpu;
  /// Only the rows whose names contain this text are run. A `$` stands for a name's end.
  std::string only;
  /// Changes to the rows' pipelines, from `--set`.
  std::vector<std::string> changes;
  /// The number of ports in rows that use several. If 0, it follows from the number of cores.
  unsigned ports = 0;
  /// How long a lossless rate must hold, from `--hold`.
  std::optional<Duration> hold;
  /// Called with each row as soon as it has been measured.
  std::function<void(const Result&)> report;

  /// `--quick` leaves out the rows that are not `essential`, unless they are asked for.
  [[nodiscard]] bool wants(std::string_view name, bool essential = false) const {
    return (std::string(name) + '$').find(only) != std::string::npos &&
           (essential || !quick || !only.empty());
  }
  [[nodiscard]] int repeats() const { return quick ? 2 : 3; }
  /// The duration of one repeat.
  [[nodiscard]] Duration span() const { return quick ? 200ms : 700ms; }
  [[nodiscard]] MemoryKind memory() const { return gpu::best_memory(gpu); }
};

/// One end of a row whose other end is on another host.
struct Remote {
  Address address;
  bool listens;
  MemoryKind memory;
};

// Each throws Error if any byte is wrong. docs/performance.md describes their rows.
void measure_transport(const Options& options);
void measure_assemble(const Options& options);
void measure_process(const Options& options);
void measure_pipeline(const Options& options);
void measure_pairings(const Options& options);
void measure_stages(const Options& options);
void measure_python(const Options& options);
void measure_remote_transport(const Options& options, const Remote& remote);
void measure_remote_pipeline(const Options& options, const Remote& remote);

}  // namespace headrace::bench
