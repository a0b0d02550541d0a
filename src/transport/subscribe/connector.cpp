#include "transport/subscribe/connector.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "discovery/host_port.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/links.hpp"
#include "transport/ucx/log.hpp"
#include "transport/ucx/queue_sizes.hpp"
#include "transport/wire/control_socket.hpp"
#include "transport/wire/token.hpp"

namespace headrace {

Address parse_relay_address(std::string_view text) { return connectable(Address::parse(text)); }

HandshakeResult handshake(const Address& relay, const HandshakeOptions& options, Doorbell& doorbell,
                          const std::function<bool()>& stopping) {
  HandshakeResult result{.peer = relay};
  auto& [challenge, pass, why_not, peer] = result;
  ControlSocket socket = ControlSocket::to(relay);
  const auto step_deadline = [&] {
    return std::clamp(options.deadline, now() + 250ms, now() + protocol::kConnectDeadline);
  };
  for (Time deadline = step_deadline(); !stopping() && !pass && why_not.empty();) {
    const std::optional<protocol::Message> message = socket.receive();
    if (!message) {
      if (socket.failure() || now() >= deadline) {
        why_not = socket.failure().value_or("no answer") +
                  "; if the relay is running, check its output.listen, and its log for a lack of "
                  "descriptors";
      } else {
        doorbell.wait(deadline - now(), std::array{socket.fd()});
      }
    } else if (const auto* asked = std::get_if<protocol::Challenge>(&*message)) {
      challenge = *asked;
      const bool proving = !options.token.empty() && !challenge.nonce.empty();
      socket.send(protocol::Hello{{},
                                  proving ? proof_of(options.token, challenge.nonce) : "",
                                  options.probe,
                                  challenge.segment_bytes});
      deadline = step_deadline();
    } else if (const auto* granted = std::get_if<protocol::Pass>(&*message)) {
      pass = *granted;
    } else if (const auto* refusal = std::get_if<protocol::Refusal>(&*message)) {
      if (!refusal->retry)
        fail("the relay at {} refused this consumer: {}", relay.text(), refusal->reason);
      why_not = "it refuses for now: " + refusal->reason;
    } else {
      fail("the relay at {} broke the protocol in its handshake", relay.text());
    }
  }
  return result;
}

HandshakeResult handshake_with_any(std::span<const Address> addresses,
                                   const HandshakeOptions& options, Doorbell& doorbell,
                                   const std::function<bool()>& stopping) {
  HandshakeResult first;
  for (const Address& address : addresses) {
    HandshakeResult result = handshake(address, options, doorbell, stopping);
    if (result.pass || !result.challenge.ucx_version.empty() || stopping()) return result;
    if (first.why_not.empty()) first = std::move(result);
  }
  return first;
}

ucx::Network HandshakeResult::adapt(ucx::Network network) const {
  network.rails = pass.value_or(protocol::Pass{}).rails;
  network.other_user = challenge.user != geteuid();
  network.queue_sizes = ucx::queue_sizes_to_adopt(challenge.queues);
  network.segment_bytes = challenge.segment_bytes;
  return network;
}

std::string HandshakeResult::hint(const Address& relay) const {
  if (challenge.ucx_version != ucx::version()) {
    return fmt::format("it answers, but has UCX {} and this end {}; use the same at both",
                       challenge.ucx_version, ucx::version());
  }
  if (const auto first = ucx::first_address_instead_of(relay)) {
    return fmt::format("it answers, but UCX uses only an interface's first address; connect to {}",
                       *first);
  }
  // Headrace cannot set this itself, since UCX hangs if only one end has it.
  const std::string_view several_interfaces =
      ucx::version().starts_with("1.13.")
          ? "; if a machine has several interfaces, set UCX_CM_USE_ALL_DEVICES=n at both ends"
          : "";
  return fmt::format(
      "it answers, but UCX does not connect; this end has {}, so compare the relay's, and let a "
      "firewall pass UCX's own ports{}{}",
      describe(own_variables()), several_interfaces, ucx::unknown_routes_hint());
}

}  // namespace headrace
