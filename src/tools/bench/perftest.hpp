// Runs ucx_perftest, UCX's own benchmark, as a baseline, with the UCX settings that Headrace uses.
#pragma once

#include "core/address.hpp"
#include "headrace/types.hpp"
#include "machine/child.hpp"
#include "tools/bench/result.hpp"

namespace headrace::bench {

struct Perftest {
  bool latency = false;
  std::uint64_t bytes = 0;
  std::uint64_t messages = 0;
  MemoryKind memory = MemoryKind::host;
  /// Forces TCP. If false, shared memory is enabled explicitly, because UCX by default does not use
  /// it on connections that handle peer failure.
  bool tcp = false;
  /// The number of threads at each end. Each is a process with a connection of its own, because the
  /// threads of one ucx_perftest would take turns with one worker. Their rates are added up.
  unsigned threads = 1;

  /// Returns a test of the rate that takes about `span`. Give it the size of the row's batches, and
  /// the number of threads that move the row's bytes at each end.
  static Perftest of_rate(std::uint64_t bytes, MemoryKind memory, bool tcp, unsigned threads,
                          Duration span);

  /// Runs both ends on this machine. If that fails, the result has a note that says why.
  [[nodiscard]] Measurement run(int repeats) const;
  /// Starts a server for one `run_client`, with one thread at each end. Returns null if
  /// ucx_perftest is not installed.
  [[nodiscard]] std::unique_ptr<Child> start_server(const Address& address) const;
  [[nodiscard]] Measurement run_client(const Address& server) const;
};

}  // namespace headrace::bench
