#include "transport/publish/acceptor.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "memory/gpu.hpp"
#include "transport/ucx/links.hpp"
#include "transport/wire/invitation.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxPendingHandshakes = 128;
constexpr std::ptrdiff_t kMaxPasses = 32;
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
      unknown_peer_log_(options_.log, 10, 60s),
      refusal_log_(options_.log, 20, 10s),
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
                                    geteuid()});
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
    pending_joins_.remove_if([&](PendingJoin& pending) { return poll(pending, now()); });
    closing_.remove_if([](ClosingChannel& closing) {
      if (now() >= closing.deadline) return true;
      closing.channel->progress(now());
      closing.channel->take_messages();
      return closing.channel->failure().has_value();
    });
    sleep(now());
  }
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
    if (handshakes_.size() == kMaxPendingHandshakes) {
      close_handshake(handshakes_.front(), "it said nothing, and others are waiting");
      handshakes_.pop_front();
    }
    const std::string nonce = options_.token.empty() ? "" : fresh_secret();
    socket->send(protocol::Challenge{
        {}, nonce, ucp_get_version_string(), geteuid(), contexts_.network().segment_bytes});
    handshakes_.push_back({std::move(*socket), nonce, time + protocol::kStepDeadline});
  }
} catch (const Error& error) {
  refusal_log_.warn("cannot accept a connection: {}", error.what());
  accept_paused_until_ = time + 100ms;
}

void Acceptor::close_handshake(PendingHandshake& pending, const std::string& why) {
  unknown_peer_log_.warn("closed a connection from {}: {}", pending.socket.peer().text(), why);
  pending.socket.send(protocol::Refusal{why, true});
}

bool Acceptor::poll(PendingHandshake& pending, Time time) {
  const std::optional<protocol::Message> message = pending.socket.receive();
  if (const auto* hello = message ? std::get_if<protocol::Hello>(&*message) : nullptr) {
    const protocol::Message reply = answer(pending, *hello);
    if (const auto* refusal = std::get_if<protocol::Refusal>(&reply)) {
      refusal_log_.warn("refused the consumer at {}: {}", pending.socket.peer().text(),
                        refusal->reason);
    }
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
    const auto passes = std::ranges::count_if(
        pending_joins_, [](const PendingJoin& join) { return join.deadline.has_value(); });
    if (!hello.probe && consumers_ + passes >= options_.max_consumers) {
      fail("the relay has its {} consumers; raise output.max_consumers", options_.max_consumers);
    }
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
  } catch (const Error& error) {
    return protocol::Refusal{error.what(), may_retry};
  }
}

bool Acceptor::poll(PendingJoin& pending, Time time) {
  Channel& channel = *pending.channel;
  channel.progress(time, protocol::kConnectDeadline);
  for (protocol::Message& message : channel.take_messages()) {
    auto* join = std::get_if<protocol::Join>(&message);
    if (join == nullptr || !same_secret(join->secret, pending.secret)) continue;
    if (const auto& context = pending.probe_context) {
      if (probe_server_) {
        channel.send(protocol::Refusal{kProbeBusy, true});
        closing_.push_back({std::move(pending.channel), time + kLinger});
        return true;
      }
      refusal_log_.info("a doctor at {} is measuring the paths", pending.name);
      probe_server_.emplace(*context, std::move(pending.channel), std::move(*join), options_.probe,
                            options_.log);
      return true;
    }
    if (!pending.deadline) channel.connect_to_worker(join->worker);
    ++consumers_;
    admitted_.with([&](std::vector<Admitted>& admitted) {
      admitted.push_back({std::move(pending.channel), std::move(*join), pending.name});
    });
    arrivals_.notify();
    return true;
  }
  if (!pending.deadline || (time < *pending.deadline && !channel.failure())) return false;
  refusal_log_.warn(
      "the consumer at {} did not connect over UCX ({}); if it is running, check that both "
      "ends have the same UCX version, and that no firewall blocks UCX's own ports{}",
      pending.name, channel.failure().value_or("it never presented its pass"),
      ucx::unknown_routes_hint());
  return true;
}

void Acceptor::sleep(Time time) {
  std::vector<int> sockets;
  std::vector<ucx::Worker*> workers;
  if (listener_ && time >= accept_paused_until_) sockets.push_back(listener_->fd());
  for (const PendingHandshake& pending : handshakes_) sockets.push_back(pending.socket.fd());
  for (PendingJoin& pending : pending_joins_) workers.push_back(&pending.channel->worker());
  for (ClosingChannel& closing : closing_) workers.push_back(&closing.channel->worker());
  const bool timers =
      time < accept_paused_until_ || !handshakes_.empty() || !workers.empty() || probe_server_;
  ucx::sleep_on(doorbell_, workers, timers ? Duration(100ms) : Duration(1h), std::move(sockets));
}

}  // namespace headrace
