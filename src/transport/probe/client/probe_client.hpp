#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// What `headrace doctor` learns from a relay. It is incomplete if there is an `obstacle`.
struct ProbeResult {
  struct Row {
    MemoryKind memory;
    bool put;
    std::uint64_t bytes;
    protocol::Path path;  ///< It has no transport if UCX cannot make this kind of transfer at all.
    double gbit_per_s;
  };

  protocol::Capabilities own;
  std::optional<protocol::Welcome> welcome;
  std::vector<Row> rows;
  /// The path that a consumer with the first kind of memory would get.
  protocol::Path path;
  /// What ended the probe early, if anything did.
  std::optional<Obstacle> obstacle;
};

/// Connects to a relay and times transfers into each of these `kinds` of memory, none of which may
/// be `automatic`. A failure is reported in the result's `obstacle`.
ProbeResult probe_relay(const Address& relay, const std::string& token,
                        const std::vector<MemoryKind>& kinds);

/// Makes one attempt to get a relay's Welcome through its ProbeServer, and times nothing. Returns
/// nothing, and sets `why_not`, if a later attempt may succeed. Otherwise it throws Error.
std::optional<protocol::Welcome> fetch_welcome(std::span<const Address> addresses,
                                               const std::string& token, Time deadline,
                                               std::string& why_not);

/// Returns the capabilities that a consumer in this process would have. Throws Error if UCX does
/// not start.
protocol::Capabilities own_capabilities(const std::vector<std::string>& devices = {});

}  // namespace headrace
