#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/address.hpp"
#include "core/doorbell.hpp"
#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// The outcome of one attempt to get a pass from a relay.
struct Dial {
  struct Options {
    std::string token;
    bool examine = false;
    Time give_up = Time::max();
  };

  Dial(const Address& relay, const Options& options, Doorbell& doorbell,
       const std::function<bool()>& stopping);

  /// Returns `network` with the settings that a context for this relay needs.
  [[nodiscard]] ucx::Network adapt(ucx::Network network) const;
  /// Suggests a cause and a fix for when the relay gave a pass, but UCX then failed to connect.
  [[nodiscard]] std::string hint() const;

  protocol::Challenge challenge;
  std::optional<protocol::Pass> pass;
  /// Why there is no pass.
  std::string why_not;
};

}  // namespace headrace
