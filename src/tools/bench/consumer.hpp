// The benchmarks' consumer, which reads and checks every byte.
#pragma once

#include <string>

#include "machine/child.hpp"
#include "tools/bench/options.hpp"

namespace headrace::bench {

struct Consumption {
  Measurement measured;
  std::string transport;
  std::uint64_t frame_bytes = 0;
  /// Whether the consumer read the publisher's pool directly, so that no bytes were transferred.
  bool in_place = false;
};

/// Receives until the stream ends. Throws Error if a frame is wrong.
Consumption consume(const std::string& address, MemoryKind memory, int repeats,
                    unsigned threads = 1, bool in_place = true);
/// Returns the JSON that `headrace bench --consume` prints for its parent process.
std::string to_json(const Consumption& consumption);

/// Runs `consume` in a child process.
class ConsumerProcess {
 public:
  ConsumerProcess(const std::string& address, MemoryKind memory, const Options& options,
                  unsigned threads = 1, const std::vector<std::string>& variables = {},
                  bool in_place = true);

  [[nodiscard]] const Child& child() const { return child_; }
  /// Throws Error if the process has failed.
  void check();
  /// Waits for the process to exit, and returns its result. End the stream first.
  Consumption finish();

 private:
  Child child_;
  std::string last_line_;
};

}  // namespace headrace::bench
