#include "transport/publish/acceptor.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "memory/gpu.hpp"
#include "transport/ucx/links.hpp"
#include "transport/ucx/queue_sizes.hpp"
#include "transport/wire/invitation.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxPendingHandshakes = 128;
constexpr std::ptrdiff_t kMaxPasses = 32;
// A pass that is still unused after this long gives way to another consumer, if there is no room.
constexpr Duration kPassGrace = 1s;
constexpr Duration kLinger = 1s;
constexpr const char* kProbeBusy = "another doctor is probing it; try again";

std::optional<ControlListener> listen_on(const std::optional<Address>& address) {
  if (!address) return std::nullopt;
  return ControlListener(*address);
}

}  // namespace

Acceptor::Acceptor(const ucx::Context& context, SharedPool& pool, Options options,
                   Doorbell& arrivals)
    : contexts_(context, pool),
      options_(std::move(options)),
      arrivals_(arrivals),
      listener_(listen_on(options_.listen)),
      address_(listener_ ? std::optional(listener_->address()) : std::nullopt),
      queues_(ucx::queue_sizes()),
      unknown_peer_log_(options_.log, 10, 60s),
      refusal_log_(options_.log, 20, 10s),
      unused_pass_log_(options_.log, 10, 10s),
      thread_("hr-door", [this] { serve(); }) {
  if (address_ && !address_->is_loopback() && options_.token.empty()) {
    options_.log(log::Level::warning,
                 "anyone who can reach {} can read the stream and hold it up; set "
                 "output.token_file, or listen on 127.0.0.1",
                 address_->text());
  }
}

Acceptor::~Acceptor() {
  shut_ = true;
  doorbell_.notify();
}

void Acceptor::shut() {
  shut_ = true;
  doorbell_.notify();
  thread_.wait();
  inbox_.take();
  admitted_.take();
}

std::string Acceptor::invite() {
  PendingJoin invited{contexts_.open_channel(0), fresh_secret()};
  const ucx::Network& network = contexts_.network();
  const std::string text = to_text({{},
                                    invited.secret,
                                    invited.channel->worker().address(),
                                    network.v6,
                                    network.loopback,
                                    geteuid(),
                                    queues_});
  inbox_.with([&](Inbox& inbox) { inbox.invited.push_back(std::move(invited)); });
  doorbell_.notify();
  return text;
}

std::vector<Admitted> Acceptor::take_admitted() {
  if (thread_.failed()) thread_.join();
  return admitted_.take();
}

void Acceptor::close_channel(std::unique_ptr<Channel> channel, bool linger) {
  --consumers_;
  inbox_.with([&](Inbox& inbox) {
    inbox.closing.push_back({std::move(channel), linger ? now() + kLinger : Time()});
  });
  doorbell_.notify();
}

void Acceptor::serve() {
  const AtExit close_all([&] {
    listener_.reset();
    handshakes_.clear();
    pending_joins_.clear();
    closing_.clear();
    probe_server_.reset();
  });
  if (options_.gpu) gpu::use(*options_.gpu);
  while (!shut_) {
    Inbox inbox = inbox_.take();
    for (PendingJoin& invited : inbox.invited)
      invited.name = fmt::format("invitation {}", ++invitations_);
    pending_joins_.splice(pending_joins_.end(), inbox.invited);
    withdraw_oldest_invitations();
    closing_.splice(closing_.end(), inbox.closing);

    if (probe_server_ && probe_server_->done()) probe_server_.reset();
    if (listener_) accept_connections(*listener_, now());
    handshakes_.remove_if([&](PendingHandshake& pending) { return poll(pending, now()); });
    poll_joins();
    poll_closing();
    sleep(now());
  }
  // The port is freed at once, but the hub's last messages still get their time to arrive.
  listener_.reset();
  handshakes_.clear();
  pending_joins_.clear();
  closing_.splice(closing_.end(), inbox_.take().closing);
  for (poll_closing(); !closing_.empty(); poll_closing()) sleep(now());
}

void Acceptor::poll_closing() {
  closing_.remove_if([](ClosingChannel& closing) {
    if (now() >= closing.deadline) return true;
    closing.channel->progress(now());
    closing.channel->take_messages();
    return closing.channel->failure().has_value();
  });
}

void Acceptor::poll_joins() {
  // The rest of the process may have used up what these channels have claimed.
  const std::string lack = pending_joins_.empty() ? "" : lack_of(Channel::kConnecting);
  if (!std::exchange(joins_paused_, !lack.empty()) && joins_paused_)
    refusal_log_.warn("no consumer can connect for now, as {}", lack);
  pending_joins_.remove_if([&](PendingJoin& pending) {
    return joins_paused_ ? now() >= pending.deadline.value_or(Time::max()) : poll(pending, now());
  });
}

void Acceptor::withdraw_oldest_invitations() {
  const auto invited = [](const PendingJoin& pending) { return !pending.deadline; };
  while (std::cmp_greater(std::ranges::count_if(pending_joins_, invited), options_.max_consumers)) {
    const auto oldest = std::ranges::find_if(pending_joins_, invited);
    refusal_log_.warn("{} is withdrawn, as max_consumers newer ones are unused", oldest->name);
    pending_joins_.erase(oldest);
  }
}

void Acceptor::accept_connections(ControlListener& listener, Time time) try {
  // Only a few are accepted in each round, so that each peer's Hello is read before a flood of
  // connections can push that peer out of the list.
  for (std::size_t taken = 0; taken < kMaxPendingHandshakes / 8 && time >= accept_paused_until_;
       ++taken) {
    std::optional<ControlSocket> socket = listener.accept();
    if (!socket) return;
    try {
      // Connections that wait for their Hello must not use up what the channels have claimed.
      const Claim check({});
    } catch (const Error& error) {
      warn_of_refusal(socket->peer().text(), error.what());
      socket->send(protocol::Refusal{error.what(), true});
      continue;
    }
    if (handshakes_.size() == kMaxPendingHandshakes) {
      close_handshake(handshakes_.front(), "it said nothing, and others are waiting");
      handshakes_.pop_front();
    }
    const std::string nonce = options_.token.empty() ? "" : fresh_secret();
    socket->send(protocol::Challenge{{},
                                     nonce,
                                     ucp_get_version_string(),
                                     geteuid(),
                                     contexts_.network().segment_bytes,
                                     queues_});
    handshakes_.push_back({std::move(*socket), nonce, time + protocol::kStepDeadline});
  }
} catch (const std::exception& error) {
  refusal_log_.warn("cannot accept a connection: {}", message_of(error));
  accept_paused_until_ = time + 100ms;
}

void Acceptor::warn_of_refusal(const std::string& peer, const std::string& reason) {
  // Later relays that start together all ask for the stream's type, and simply take turns.
  if (reason != kProbeBusy) refusal_log_.warn("refused the consumer at {}: {}", peer, reason);
}

void Acceptor::close_handshake(PendingHandshake& pending, const std::string& why) {
  unknown_peer_log_.warn("closed a connection from {}: {}", pending.socket.peer().text(), why);
  pending.socket.send(protocol::Refusal{why, true});
}

bool Acceptor::poll(PendingHandshake& pending, Time time) {
  const std::optional<protocol::Message> message = pending.socket.receive();
  if (const auto* hello = message ? std::get_if<protocol::Hello>(&*message) : nullptr) {
    const protocol::Message reply = answer(pending, *hello);
    if (const auto* refusal = std::get_if<protocol::Refusal>(&reply))
      warn_of_refusal(pending.socket.peer().text(), refusal->reason);
    pending.socket.send(reply);
  } else if (message || pending.socket.failure()) {
    close_handshake(pending, pending.socket.failure().value_or("it did not begin with a hello"));
  } else if (time >= pending.deadline) {
    close_handshake(pending, fmt::format("it said nothing for {} s", protocol::kStepDeadline / 1s));
  } else {
    return false;
  }
  return true;
}

std::optional<ucx::Context> Acceptor::context_for_probe(const protocol::Hello& hello) const {
  if (!hello.probe) return std::nullopt;
  if (probe_server_ && !probe_server_->done()) fail("{}", kProbeBusy);
  for (const PendingJoin& pending : pending_joins_) {
    if (pending.probe_context) return pending.probe_context;
  }
  // Enabling put changes which lanes UCX sets up, so consumers do not share this context.
  ucx::Network network = contexts_.network_for(hello.segment_bytes);
  network.put = true;
  return ucx::Context(network);
}

protocol::Message Acceptor::answer(const PendingHandshake& pending, const protocol::Hello& hello) {
  bool may_retry = false;
  try {
    const std::uint32_t version = protocol::agree({}, hello.versions);
    if (!options_.token.empty() && hello.proof.empty()) {
      fail("it has no token; give it the relay's (--token-file, or SubscriberOptions::token)");
    }
    if (!options_.token.empty() &&
        !same_secret(hello.proof, proof_of(options_.token, pending.nonce))) {
      fail("its token is wrong; give it the relay's (--token-file, or SubscriberOptions::token)");
    }
    may_retry = true;
    if (!hello.probe) require_free_place();
    try {
      return issue_pass(pending, hello, version);
    } catch (const Error&) {  // Unused passes may be what takes up the room.
      if (!withdraw_unused_pass()) throw;
      return issue_pass(pending, hello, version);
    }
  } catch (const std::exception& error) {
    return protocol::Refusal{message_of(error), may_retry};
  }
}

void Acceptor::require_free_place() const {
  if (consumers_ >= options_.max_consumers)
    fail("the relay has its {} consumers; raise output.max_consumers", options_.max_consumers);
}

bool Acceptor::withdraw_unused_pass() {
  for (auto pass = pending_joins_.begin(); pass != pending_joins_.end(); ++pass) {
    if (!pass->deadline || now() - pass->issued < kPassGrace) continue;
    // The holder's request may have come while this thread was making other workers.
    if (!joins_paused_) pass->channel->progress(now(), protocol::kConnectDeadline);
    if (pass->channel->endpoint() != nullptr) continue;
    warn_of_unused(*pass, "it left its pass unused while others waited");
    pending_joins_.erase(pass);
    return true;
  }
  return false;
}

protocol::Pass Acceptor::issue_pass(const PendingHandshake& pending, const protocol::Hello& hello,
                                    std::uint32_t version) {
  const auto passes = std::ranges::count_if(
      pending_joins_, [](const PendingJoin& join) { return join.deadline.has_value(); });
  if (passes >= kMaxPasses) fail("{} other consumers are still connecting", passes);

  const std::optional<ucx::Context> probe_context = context_for_probe(hello);
  auto channel = probe_context ? std::make_unique<Channel>(*probe_context, Channel::Side::relay)
                               : contexts_.open_channel(hello.segment_bytes);
  protocol::Pass pass{version, channel->await(pending.socket.local(), pending.socket.peer()),
                      fresh_secret(), contexts_.network().rails};
  pending_joins_.push_back({std::move(channel), pass.secret, pending.socket.peer().text(),
                            now() + protocol::kConnectDeadline, probe_context});
  log::debug("{} passed the handshake with protocol version {}; UCX awaits it on port {}",
             pending.socket.peer().text(), version, pass.port);
  return pass;
}

void Acceptor::admit(PendingJoin& pending, protocol::Join join) {
  if (const auto& context = pending.probe_context) {
    if (probe_server_) fail("{}", kProbeBusy);
    probe_server_.emplace(*context, std::move(pending.channel), std::move(join), options_.probe,
                          options_.log);
    return;
  }
  if (pending.deadline) {
    // A pass holds no place, or consumers that can never connect would keep the others out.
    require_free_place();
  } else {
    pending.channel->connect_to_worker(join.worker);
  }
  pending.channel->data_connections().allow(std::min(join.data_connections, data_connections_),
                                            arrivals_);
  admitted_.with([&](std::vector<Admitted>& admitted) {
    admitted.push_back({std::move(pending.channel), std::move(join), pending.name});
    ++consumers_;
  });
  arrivals_.notify();
}

bool Acceptor::poll(PendingJoin& pending, Time time) {
  Channel& channel = *pending.channel;
  channel.progress(time, protocol::kConnectDeadline);
  for (protocol::Message& message : channel.take_messages()) {
    auto* join = std::get_if<protocol::Join>(&message);
    if (join == nullptr || !same_secret(join->secret, pending.secret)) continue;
    try {
      admit(pending, std::move(*join));
    } catch (const std::exception& error) {
      warn_of_refusal(pending.name, message_of(error));
      if (!pending.channel) return true;
      channel.send(protocol::Refusal{message_of(error), true});
      closing_.push_back({std::move(pending.channel), time + kLinger});
    }
    return true;
  }
  if (!pending.deadline || (time < *pending.deadline && !channel.failure())) return false;
  warn_of_unused(pending, channel.failure().value_or("it never presented its pass"));
  return true;
}

void Acceptor::warn_of_unused(const PendingJoin& pending, const std::string& why) {
  unused_pass_log_.warn(
      "the consumer at {} did not connect over UCX ({}); if it is running, check that both "
      "ends have the same UCX version, and that no firewall blocks UCX's own ports{}",
      pending.name, why, ucx::unknown_routes_hint());
}

void Acceptor::sleep(Time time) {
  std::vector<int> sockets;
  std::vector<ucx::Worker*> workers;
  if (listener_ && time >= accept_paused_until_) sockets.push_back(listener_->fd());
  for (const PendingHandshake& pending : handshakes_) sockets.push_back(pending.socket.fd());
  for (PendingJoin& pending : pending_joins_) {
    if (!joins_paused_) workers.push_back(&pending.channel->worker());
  }
  for (ClosingChannel& closing : closing_) workers.push_back(&closing.channel->worker());
  const bool timers = time < accept_paused_until_ || joins_paused_ || !handshakes_.empty() ||
                      !workers.empty() || probe_server_;
  ucx::sleep_on(doorbell_, workers, timers ? Duration(100ms) : Duration(1h), std::move(sockets));
}

}  // namespace headrace
