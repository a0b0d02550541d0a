// The rows of `headrace bench transport` that force TCP.
#pragma once

#include "tools/bench/options.hpp"

namespace headrace::bench {

struct TcpStream {
  MemoryKind memory;
  std::size_t pool_bytes;
  std::uint64_t batch_bytes;
};

/// Streams from a publisher to a consumer that may use only TCP. The result has no baseline.
Result stream_over_tcp(const std::string& name, const TcpStream& stream, const Options& options);
void measure_tcp(const Options& options);

}  // namespace headrace::bench
