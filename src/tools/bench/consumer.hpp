// The far end of a row: it reads and checks every byte.
#pragma once

#include <string>

#include "machine/child.hpp"
#include "tools/bench/options.hpp"

namespace headrace::bench {

struct Consumption {
  Measurement measured;
  std::string transport;
  std::uint64_t frame_bytes = 0;
};

/// To the stream's end. Throws Error if a frame is wrong.
Consumption consume(const std::string& address, MemoryKind memory, int repeats,
                    unsigned threads = 1);
/// What `headrace bench --consume` prints.
std::string to_json(const Consumption& consumption);

/// `consume` in a process of its own.
class ConsumerProcess {
 public:
  ConsumerProcess(const std::string& address, MemoryKind memory, const Options& options,
                  unsigned threads = 1, const std::vector<std::string>& variables = {});

  [[nodiscard]] const Child& child() const { return child_; }
  /// Throws Error if it has failed.
  void check();
  /// Once the stream has ended.
  Consumption finish();

 private:
  Child child_;
  std::string last_line_;
};

}  // namespace headrace::bench
