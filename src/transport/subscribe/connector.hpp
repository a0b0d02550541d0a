#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/address.hpp"
#include "core/doorbell.hpp"
#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// One try at getting a pass from a relay.
struct Dial {
  struct Options {
    std::string token;
    bool examine = false;
    Time give_up = Time::max();
  };

  /// `doorbell` rings when `stopping` changes. Throws Error if the relay refuses for good.
  Dial(const Address& relay, const Options& options, Doorbell& doorbell,
       const std::function<bool()>& stopping);

  /// What a context for this relay has to be made with.
  [[nodiscard]] ucx::Network adapt(ucx::Network network) const;
  /// For when the relay gave a pass, and UCX then failed to connect.
  [[nodiscard]] std::string hint() const;

  protocol::Challenge challenge;
  std::optional<protocol::Pass> pass;
  std::string why_not;
};

}  // namespace headrace
