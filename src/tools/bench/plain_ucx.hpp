// A baseline that does the work of a host-memory row with nothing but UCX: one process writes every
// byte and sends active messages, and another receives them and checks every byte.
#pragma once

#include <string>

#include "tools/bench/options.hpp"

namespace headrace::bench {

struct PlainUcx {
  std::uint32_t frames_per_message = 0;
  std::uint64_t frame_bytes = 0;
  /// The most that may be in flight, over all threads.
  std::uint64_t window_bytes = 0;
  /// The number of threads at each end. Each pair of them has a connection of its own.
  unsigned threads = 1;

  /// Tries each way to set UCX up, and measures the fastest. Throws Error if a byte is wrong.
  [[nodiscard]] Measurement run(const Options& options) const;
};

/// The receiving process. `sender` is the address of a worker, in hexadecimal. Returns the rate of
/// each repeat, as JSON.
std::string receive_with_plain_ucx(const std::string& sender, int repeats);

}  // namespace headrace::bench
