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
#include "transport/probe/probe_server.hpp"
#include "transport/wire/control_socket.hpp"

namespace headrace {

/// A consumer that may come in.
struct Admitted {
  std::unique_ptr<Channel> channel;
  protocol::Join join;
  std::string name;
};

/// Decides who gets in, on a thread of its own. It also makes and destroys every channel, which
/// takes milliseconds that the stream does not have.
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

  /// Rings `arrivals` for each consumer that it admits.
  Acceptor(ucx::Context context, Options options, Doorbell& arrivals);
  Acceptor(Acceptor&&) = delete;
  ~Acceptor();

  [[nodiscard]] const std::optional<Address>& address() const { return address_; }
  std::string invite();

  /// Throws what made the door fail.
  std::vector<Admitted> take_admitted();
  /// Every admitted channel comes back here. With `linger`, its last words get time to arrive.
  void close_channel(std::unique_ptr<Channel> channel, bool linger);
  /// Closes the port, and every channel that is here.
  void shut();

 private:
  struct PendingHandshake {
    ControlSocket call;
    std::string nonce;
    Time deadline;
  };
  /// It has a pass or an invitation, and has yet to show it.
  struct PendingJoin {
    std::unique_ptr<Channel> channel;
    std::string secret;
    std::string name;
    std::optional<Time> deadline;  // An invitation has none.
    std::optional<ucx::Context> doctors_context;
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
  void take_calls(ControlListener& listener, Time time);
  // These two return whether they are done with it.
  bool poll(PendingHandshake& handshake, Time time);
  bool poll(PendingJoin& expected, Time time);
  protocol::Message answer(const PendingHandshake& handshake, const protocol::Hello& hello);
  /// Nothing for a consumer. Throws Error if it cannot come in now.
  [[nodiscard]] std::optional<ucx::Context> context_for_doctor(const protocol::Hello& hello) const;
  /// For a peer that has agreed to those segments, or with 0 to none.
  ucx::Context context_for(std::uint32_t segment_bytes);
  void turn_away(PendingHandshake& handshake, const std::string& why);
  void sleep(Time time);

  ucx::Context context_;
  Guarded<std::optional<ucx::Context>> short_segments_;
  Options options_;
  Doorbell& arrivals_;
  std::optional<ControlListener> listener_;
  std::optional<Address> address_;

  Doorbell doorbell_;
  Guarded<Inbox> inbox_;
  Guarded<std::vector<Admitted>> admitted_;
  std::atomic<std::size_t> inside_{0};
  std::atomic<bool> shut_{false};

  // The thread's own. A flood of strangers must not hide a consumer's refusal.
  log::Throttle unknown_peer_log_;
  log::Throttle refusal_log_;
  std::list<PendingHandshake> handshakes_;
  std::list<PendingJoin> pending_joins_;
  std::list<ClosingChannel> closing_;
  std::optional<ProbeServer> probe_server_;
  Time deaf_until_;
  std::uint64_t guests_ = 0;
  NamedThread thread_;
};

}  // namespace headrace
