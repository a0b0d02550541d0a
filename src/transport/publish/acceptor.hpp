#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/guarded.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "transport/probe/server/probe_server.hpp"
#include "transport/ucx/pool_contexts.hpp"
#include "transport/wire/control_socket.hpp"

namespace headrace {

/// A consumer that has presented its secret over UCX.
struct Admitted {
  std::unique_ptr<Channel> channel;
  protocol::Join join;
  std::string name;
};

/// Admits consumers, on a thread of its own. docs/design/handshake.md describes the steps.
///
/// A peer gets a UCX listener only after it has proved that it knows the token, if there is one. It
/// is passed on to the hub only after it has presented the secret of its pass or invitation, and
/// each secret admits one consumer. Handshakes, passes and invitations are limited in number, and
/// the first two also in time, so silent peers cannot use up the process's resources.
///
/// Creating or destroying a channel takes milliseconds, which would delay frames. The hub's thread
/// therefore does neither, and returns its channels to the acceptor.
class Acceptor {
 public:
  struct Options {
    std::optional<Address> listen;
    std::string token;
    std::size_t max_consumers = 0;
    std::optional<int> gpu;
    log::Logger log;
    ProbeServer::Options probe;
  };

  /// Notifies `arrivals` of each consumer that it admits, and has data connections notify it too.
  Acceptor(const ucx::Context& context, SharedPool& pool, Options options, Doorbell& arrivals);
  Acceptor(Acceptor&&) = delete;
  ~Acceptor();

  [[nodiscard]] const std::optional<Address>& address() const { return address_; }
  std::string invite();

  /// Returns the consumers admitted since the last call. Rethrows an error of the acceptor's
  /// thread.
  std::vector<Admitted> take_admitted();
  /// Takes back an admitted consumer's channel, and destroys it. With `linger`, the channel's last
  /// messages first get a second to arrive.
  void close_channel(std::unique_ptr<Channel> channel, bool linger);
  /// Closes the port and every channel that the acceptor has, after any lingering.
  void shut();

 private:
  struct PendingHandshake {
    ControlSocket socket;
    std::string nonce;
    Time deadline;
  };
  /// A peer that has a pass or an invitation, and has not yet presented its secret.
  struct PendingJoin {
    std::unique_ptr<Channel> channel;
    std::string secret;
    std::string name;
    std::optional<Time> deadline;  // An invitation has none.
    std::optional<ucx::Context> probe_context;
    Time issued = now();
  };
  struct ClosingChannel {
    std::unique_ptr<Channel> channel;
    Time deadline;
  };
  struct Inbox {
    std::list<PendingJoin> invited;
    std::list<ClosingChannel> closing;
  };

  void serve();
  void withdraw_oldest_invitations();
  void accept_connections(ControlListener& listener, Time time);
  // Each `poll` returns true when its entry is finished and should be removed.
  bool poll(PendingHandshake& pending, Time time);
  bool poll(PendingJoin& pending, Time time);
  void poll_joins();
  void poll_closing();
  /// Throws Error if there are `max_consumers` already.
  void require_free_place() const;
  void warn_of_unused(const PendingJoin& pending, const std::string& why);
  /// Passes on a peer that has presented its secret. Throws if there is no room for it.
  void admit(PendingJoin& pending, protocol::Join join);
  /// Throws Error if there is no room for another pass.
  protocol::Pass issue_pass(const PendingHandshake& pending, const protocol::Hello& hello,
                            std::uint32_t version);
  /// Withdraws the oldest pass if its holder has had time to use it, and has not begun to.
  bool withdraw_unused_pass();
  protocol::Message answer(const PendingHandshake& pending, const protocol::Hello& hello);
  /// Returns the context for `headrace doctor`, or nothing for an ordinary consumer. Throws Error
  /// if another probe is running.
  [[nodiscard]] std::optional<ucx::Context> context_for_probe(const protocol::Hello& hello) const;
  void warn_of_refusal(const std::string& peer, const std::string& reason);
  void close_handshake(PendingHandshake& pending, const std::string& why);
  void sleep(Time time);

  PoolContexts contexts_;
  Options options_;
  Doorbell& arrivals_;
  std::uint32_t data_connections_ = allowed_data_connections();
  std::optional<ControlListener> listener_;
  std::optional<Address> address_;
  std::string queues_;

  Doorbell doorbell_;
  Guarded<Inbox> inbox_;
  Guarded<std::vector<Admitted>> admitted_;
  std::atomic<std::size_t> consumers_{0};
  std::atomic<bool> shut_{false};

  // Only the acceptor's thread uses the members below. There are three logs, so that a flood of
  // unknown peers or of unused passes cannot hide the refusal of a real consumer.
  log::Throttle unknown_peer_log_;
  log::Throttle refusal_log_;
  log::Throttle unused_pass_log_;
  std::list<PendingHandshake> handshakes_;
  std::list<PendingJoin> pending_joins_;
  std::list<ClosingChannel> closing_;
  std::optional<ProbeServer> probe_server_;
  Time accept_paused_until_;
  bool joins_paused_ = false;
  std::uint64_t invitations_ = 0;
  NamedThread thread_;
};

}  // namespace headrace
