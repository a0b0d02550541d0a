#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// What a doctor learns from a relay, as far as it gets.
struct Visit {
  struct Row {
    MemoryKind memory;
    bool put;
    std::uint64_t bytes;
    protocol::Path path;  ///< Without a transport if UCX cannot do it at all.
    double gbit_per_s;
  };

  /// Tries each kind of this end's memory, which is not `automatic`.
  Visit(const Address& relay, const std::string& token, const std::vector<MemoryKind>& kinds);

  protocol::Capabilities own;
  std::optional<protocol::Welcome> welcome;
  std::vector<Row> rows;
  /// What a consumer with the first kind of memory would get.
  protocol::Path path;
  /// What ended the visit early.
  std::optional<Obstacle> obstacle;
};

/// Of a context like a consumer's. Throws Error if UCX does not start.
protocol::Capabilities own_capabilities(const std::vector<std::string>& devices = {});

}  // namespace headrace
