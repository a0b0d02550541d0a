// UCX's own benchmark, as a baseline.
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
  /// Otherwise shared memory is allowed, which UCX's defaults rule out when it handles failures.
  bool tcp = false;

  /// Both ends on this machine. Where it cannot run, the result has only a note that says why.
  [[nodiscard]] Measurement run(int repeats) const;
  /// Null if the program is not there. It serves one `run_client`.
  [[nodiscard]] std::unique_ptr<Child> start_server(const Address& address) const;
  [[nodiscard]] Measurement run_client(const Address& server) const;
};

}  // namespace headrace::bench
