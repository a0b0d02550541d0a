#include "transport/publish/acceptor.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "memory/gpu.hpp"
#include "transport/wire/invitation.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxPendingHandshakes = 128;
constexpr std::ptrdiff_t kMaxPasses = 32;
constexpr Duration kLinger = 1s;
constexpr const char* kOneDoctor = "another doctor is with it; try again";

std::optional<ControlListener> listen_on(const std::optional<Address>& address) {
  if (!address) return std::nullopt;
  return ControlListener(*address);
}

}  // namespace

Acceptor::Acceptor(ucx::Context context, Options options, Doorbell& arrivals)
    : context_(std::move(context)),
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
  PendingJoin guest{std::make_unique<Channel>(context_for(0), Channel::Side::relay),
                    fresh_secret()};
  const ucx::Network network = context_.network();
  const std::string text = to_text({{},
                                    guest.secret,
                                    guest.channel->worker().address(),
                                    network.v6,
                                    network.loopback,
                                    geteuid()});
  inbox_.with([&](Inbox& mail) { mail.invited.push_back(std::move(guest)); });
  doorbell_.notify();
  return text;
}

std::vector<Admitted> Acceptor::take_admitted() {
  if (thread_.failed()) thread_.join();
  return admitted_.take();
}

void Acceptor::close_channel(std::unique_ptr<Channel> channel, bool linger) {
  --inside_;
  inbox_.with([&](Inbox& mail) {
    mail.closing.push_back({std::move(channel), linger ? now() + kLinger : Time()});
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
    Inbox mail = inbox_.take();
    for (PendingJoin& guest : mail.invited) guest.name = fmt::format("invitation {}", ++guests_);
    pending_joins_.splice(pending_joins_.end(), mail.invited);
    withdraw_oldest_invitations();
    closing_.splice(closing_.end(), mail.closing);

    if (probe_server_ && probe_server_->done()) probe_server_.reset();
    if (listener_) take_calls(*listener_, now());
    handshakes_.remove_if([&](PendingHandshake& handshake) { return poll(handshake, now()); });
    pending_joins_.remove_if([&](PendingJoin& expected) { return poll(expected, now()); });
    closing_.remove_if([](ClosingChannel& leaving) {
      if (now() >= leaving.deadline) return true;
      leaving.channel->progress(now());
      leaving.channel->take_messages();
      return leaving.channel->failure().has_value();
    });
    sleep(now());
  }
}

void Acceptor::withdraw_oldest_invitations() {
  const auto invited = [](const PendingJoin& expected) { return !expected.deadline; };
  while (std::cmp_greater(std::ranges::count_if(pending_joins_, invited), options_.max_consumers)) {
    const auto oldest = std::ranges::find_if(pending_joins_, invited);
    refusal_log_.warn("{} is withdrawn, as max_consumers newer ones are unused", oldest->name);
    pending_joins_.erase(oldest);
  }
}

void Acceptor::take_calls(ControlListener& listener, Time time) try {
  // Only a few are accepted in each round, so that each peer's Hello is read before a flood of
  // connections can push that peer out of the list.
  for (std::size_t taken = 0; taken < kMaxPendingHandshakes / 8 && time >= deaf_until_; ++taken) {
    std::optional<ControlSocket> call = listener.accept();
    if (!call) return;
    if (handshakes_.size() == kMaxPendingHandshakes) {
      turn_away(handshakes_.front(), "it said nothing, and others are waiting");
      handshakes_.pop_front();
    }
    const std::string nonce = options_.token.empty() ? "" : fresh_secret();
    call->send(protocol::Challenge{
        {}, nonce, ucp_get_version_string(), geteuid(), context_.network().segment_bytes});
    handshakes_.push_back({std::move(*call), nonce, time + protocol::kStepDeadline});
  }
} catch (const Error& error) {
  refusal_log_.warn("cannot take a connection: {}", error.what());
  deaf_until_ = time + 100ms;
}

void Acceptor::turn_away(PendingHandshake& handshake, const std::string& why) {
  unknown_peer_log_.warn("closed a connection from {}: {}", handshake.call.peer().text(), why);
  handshake.call.send(protocol::Refusal{why, true});
}

bool Acceptor::poll(PendingHandshake& handshake, Time time) {
  const std::optional<protocol::Message> message = handshake.call.receive();
  if (const auto* hello = message ? std::get_if<protocol::Hello>(&*message) : nullptr) {
    const protocol::Message reply = answer(handshake, *hello);
    if (const auto* refusal = std::get_if<protocol::Refusal>(&reply)) {
      refusal_log_.warn("refused the consumer at {}: {}", handshake.call.peer().text(),
                        refusal->reason);
    }
    handshake.call.send(reply);
  } else if (message || handshake.call.failure()) {
    turn_away(handshake, handshake.call.failure().value_or("it did not begin with a hello"));
  } else if (time >= handshake.deadline) {
    turn_away(handshake, fmt::format("it said nothing for {} s", protocol::kStepDeadline / 1s));
  } else {
    return false;
  }
  return true;
}

ucx::Context Acceptor::context_for(std::uint32_t segment_bytes) {
  ucx::Network network = context_.network();
  if (network.segment_bytes == 0 || network.segment_bytes == segment_bytes) return context_;
  network.segment_bytes = 0;
  return short_segments_.with(
      [&](std::optional<ucx::Context>& made) { return made ? *made : made.emplace(network); });
}

std::optional<ucx::Context> Acceptor::context_for_doctor(const protocol::Hello& hello) const {
  if (!hello.examine) return std::nullopt;
  if (probe_server_ && !probe_server_->done()) fail("{}", kOneDoctor);
  for (const PendingJoin& expected : pending_joins_) {
    if (expected.doctors_context) return expected.doctors_context;
  }
  // Enabling put changes which lanes UCX sets up, so consumers do not share this context.
  ucx::Network network = context_.network();
  network.put = true;
  if (hello.segment_bytes != network.segment_bytes) network.segment_bytes = 0;
  return ucx::Context(network);
}

protocol::Message Acceptor::answer(const PendingHandshake& handshake,
                                   const protocol::Hello& hello) {
  bool may_pass_later = false;
  try {
    const std::uint32_t version = protocol::agree({}, hello.versions);
    if (!options_.token.empty() && hello.proof.empty()) {
      fail("it has no token; give it the relay's (--token-file, or SubscriberOptions::token)");
    }
    if (!options_.token.empty() &&
        !same_secret(hello.proof, proof_of(options_.token, handshake.nonce))) {
      fail("its token is wrong; give it the relay's (--token-file, or SubscriberOptions::token)");
    }
    may_pass_later = true;
    const auto passes = std::ranges::count_if(
        pending_joins_, [](const PendingJoin& expected) { return expected.deadline.has_value(); });
    if (!hello.examine && inside_ + passes >= options_.max_consumers) {
      fail("the relay has its {} consumers; raise output.max_consumers", options_.max_consumers);
    }
    if (passes >= kMaxPasses) fail("{} others are just connecting", passes);

    const std::optional<ucx::Context> doctors = context_for_doctor(hello);
    auto channel = std::make_unique<Channel>(doctors ? *doctors : context_for(hello.segment_bytes),
                                             Channel::Side::relay);
    protocol::Pass pass{version, channel->await(handshake.call.local(), handshake.call.peer()),
                        fresh_secret(), context_.network().rails};
    pending_joins_.push_back({std::move(channel), pass.secret, handshake.call.peer().text(),
                              now() + protocol::kConnectDeadline, doctors});
    log::debug("{} passed the handshake with protocol version {}; UCX awaits it on port {}",
               handshake.call.peer().text(), version, pass.port);
    return pass;
  } catch (const Error& error) {
    return protocol::Refusal{error.what(), may_pass_later};
  }
}

bool Acceptor::poll(PendingJoin& expected, Time time) {
  Channel& channel = *expected.channel;
  channel.progress(time, protocol::kConnectDeadline);
  for (protocol::Message& message : channel.take_messages()) {
    auto* join = std::get_if<protocol::Join>(&message);
    if (join == nullptr || !same_secret(join->secret, expected.secret)) continue;
    if (const auto& context = expected.doctors_context) {
      if (probe_server_) {
        channel.send(protocol::Refusal{kOneDoctor, true});
        closing_.push_back({std::move(expected.channel), time + kLinger});
        return true;
      }
      refusal_log_.info("a doctor at {} is trying the paths", expected.name);
      probe_server_.emplace(*context, std::move(expected.channel), std::move(*join), options_.probe,
                            options_.log);
      return true;
    }
    if (!expected.deadline) channel.connect_to_worker(join->worker);
    ++inside_;
    admitted_.with([&](std::vector<Admitted>& admitted) {
      admitted.push_back({std::move(expected.channel), std::move(*join), expected.name});
    });
    arrivals_.notify();
    return true;
  }
  if (!expected.deadline || (time < *expected.deadline && !channel.failure())) return false;
  refusal_log_.warn(
      "the consumer at {} did not connect over UCX ({}); if it lives, check that both "
      "ends have the same UCX version, and that no firewall closes their other ports",
      expected.name, channel.failure().value_or("it never showed its pass"));
  return true;
}

void Acceptor::sleep(Time time) {
  std::vector<int> sockets;
  std::vector<ucx::Worker*> workers;
  if (listener_ && time >= deaf_until_) sockets.push_back(listener_->fd());
  for (const PendingHandshake& handshake : handshakes_) sockets.push_back(handshake.call.fd());
  for (PendingJoin& expected : pending_joins_) workers.push_back(&expected.channel->worker());
  for (ClosingChannel& leaving : closing_) workers.push_back(&leaving.channel->worker());
  const bool timers =
      time < deaf_until_ || !handshakes_.empty() || !workers.empty() || probe_server_;
  ucx::sleep_on(doorbell_, workers, timers ? Duration(100ms) : Duration(1h), std::move(sockets));
}

}  // namespace headrace
