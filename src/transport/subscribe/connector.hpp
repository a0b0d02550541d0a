#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/address.hpp"
#include "core/doorbell.hpp"
#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// Reads the address of a relay to connect to once, and resolves it now. Throws InputError.
Address parse_relay_address(std::string_view text);

struct HandshakeOptions {
  std::string token;
  bool probe = false;  ///< Asks for the relay's ProbeServer instead of frames.
  Time deadline = Time::max();
};

/// The outcome of one attempt to get a pass from a relay.
struct HandshakeResult {
  protocol::Challenge challenge;
  std::optional<protocol::Pass> pass;
  std::string why_not;  ///< Why there is no pass.
  Address peer;

  /// Returns `network` with the settings that a context for this relay needs.
  [[nodiscard]] ucx::Network adapt(ucx::Network network) const;
  /// Suggests a cause and a fix for when the relay gave a pass, but UCX then failed to connect.
  [[nodiscard]] std::string hint(const Address& relay) const;
};

/// Runs the consumer's side of admission over TCP, and blocks until that is over. To end it early,
/// make `stopping` return true and notify `doorbell`. Throws Error if the relay refuses this
/// consumer permanently, or breaks the protocol.
HandshakeResult handshake(const Address& relay, const HandshakeOptions& options, Doorbell& doorbell,
                          const std::function<bool()>& stopping);
/// Does that with each of a host's addresses in turn, until a relay answers. If none does, the
/// result is the first address's.
HandshakeResult handshake_with_any(std::span<const Address> addresses,
                                   const HandshakeOptions& options, Doorbell& doorbell,
                                   const std::function<bool()>& stopping);

}  // namespace headrace
