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

std::optional<CallListener> listen_on(const std::optional<Address>& address) {
  if (!address) return std::nullopt;
  return CallListener(*address);
}

}  // namespace

Door::Door(ucx::Context context, Options options, Doorbell& arrivals)
    : context_(std::move(context)),
      options_(std::move(options)),
      arrivals_(arrivals),
      listener_(listen_on(options_.listen)),
      address_(listener_ ? std::optional(listener_->address()) : std::nullopt),
      tell_of_stranger_(options_.log, 10, 60s),
      tell_of_refusal_(options_.log, 20, 10s),
      task_("hr-door", [this] { serve(); }) {
  if (address_ && !address_->is_loopback() && options_.token.empty()) {
    options_.log(
        fmt::format("warning: anyone who can reach {} can read the stream and hold it up; set "
                    "output.token_file, or listen on 127.0.0.1",
                    address_->text()));
  }
}

Door::~Door() {
  shut_ = true;
  doorbell_.ring();
}

void Door::shut() {
  shut_ = true;
  doorbell_.ring();
  task_.wait();
  mail_.take();
  admitted_.take();
}

std::string Door::invite() {
  Expected guest{std::make_unique<Channel>(context_for(0), Channel::Side::relay), fresh_secret()};
  const ucx::Network network = context_.network();
  const std::string text = to_text({{},
                                    guest.secret,
                                    guest.channel->worker().address(),
                                    network.v6,
                                    network.loopback,
                                    geteuid()});
  mail_.with([&](Mail& mail) { mail.invited.push_back(std::move(guest)); });
  doorbell_.ring();
  return text;
}

std::vector<Admitted> Door::take_admitted() {
  if (task_.failed()) task_.join();
  return admitted_.take();
}

void Door::dismiss(std::unique_ptr<Channel> channel, bool linger) {
  --inside_;
  mail_.with([&](Mail& mail) {
    mail.dismissed.push_back({std::move(channel), linger ? now() + kLinger : Time()});
  });
  doorbell_.ring();
}

void Door::serve() {
  const AtExit close_all([&] {
    listener_.reset();
    callers_.clear();
    expected_.clear();
    dismissed_.clear();
    examination_.reset();
  });
  if (options_.gpu) gpu::use(*options_.gpu);
  while (!shut_) {
    Mail mail = mail_.take();
    for (Expected& guest : mail.invited) guest.name = fmt::format("invitation {}", ++guests_);
    expected_.splice(expected_.end(), mail.invited);
    withdraw_oldest_invitations();
    dismissed_.splice(dismissed_.end(), mail.dismissed);

    if (examination_ && examination_->done()) examination_.reset();
    if (listener_) take_calls(*listener_, now());
    callers_.remove_if([&](Caller& caller) { return tend(caller, now()); });
    expected_.remove_if([&](Expected& expected) { return tend(expected, now()); });
    dismissed_.remove_if([](Dismissed& leaving) {
      if (now() >= leaving.deadline) return true;
      leaving.channel->progress(now());
      leaving.channel->take_messages();
      return leaving.channel->failure().has_value();
    });
    sleep(now());
  }
}

void Door::withdraw_oldest_invitations() {
  const auto invited = [](const Expected& expected) { return !expected.deadline; };
  while (std::cmp_greater(std::ranges::count_if(expected_, invited), options_.max_consumers)) {
    const auto oldest = std::ranges::find_if(expected_, invited);
    tell_of_refusal_("warning: {} is withdrawn, as max_consumers newer ones are unused",
                     oldest->name);
    expected_.erase(oldest);
  }
}

void Door::take_calls(CallListener& listener, Time time) try {
  // A few at a time, so that each is heard before a flood can push it out.
  for (std::size_t taken = 0; taken < kMaxPendingHandshakes / 8 && time >= deaf_until_; ++taken) {
    std::optional<Call> call = listener.accept();
    if (!call) return;
    if (callers_.size() == kMaxPendingHandshakes) {
      turn_away(callers_.front(), "it said nothing, and others are waiting");
      callers_.pop_front();
    }
    const std::string nonce = options_.token.empty() ? "" : fresh_secret();
    call->send(protocol::Challenge{
        {}, nonce, ucp_get_version_string(), geteuid(), context_.network().segment_bytes});
    callers_.push_back({std::move(*call), nonce, time + protocol::kStepDeadline});
  }
} catch (const Error& error) {
  tell_of_refusal_("warning: cannot take a connection: {}", error.what());
  deaf_until_ = time + 100ms;
}

void Door::turn_away(Caller& caller, const std::string& why) {
  tell_of_stranger_("warning: closed a connection from {}: {}", caller.call.peer().text(), why);
  caller.call.send(protocol::Refusal{why, true});
}

bool Door::tend(Caller& caller, Time time) {
  const std::optional<protocol::Message> message = caller.call.receive();
  if (const auto* hello = message ? std::get_if<protocol::Hello>(&*message) : nullptr) {
    const protocol::Message reply = answer(caller, *hello);
    if (const auto* refusal = std::get_if<protocol::Refusal>(&reply)) {
      tell_of_refusal_("warning: refused the consumer at {}: {}", caller.call.peer().text(),
                       refusal->reason);
    }
    caller.call.send(reply);
  } else if (message || caller.call.failure()) {
    turn_away(caller, caller.call.failure().value_or("it did not begin with a hello"));
  } else if (time >= caller.deadline) {
    turn_away(caller, fmt::format("it said nothing for {} s", protocol::kStepDeadline / 1s));
  } else {
    return false;
  }
  return true;
}

ucx::Context Door::context_for(std::uint32_t segment_bytes) {
  ucx::Network network = context_.network();
  if (network.segment_bytes == 0 || network.segment_bytes == segment_bytes) return context_;
  network.segment_bytes = 0;
  return short_segments_.with(
      [&](std::optional<ucx::Context>& made) { return made ? *made : made.emplace(network); });
}

std::optional<ucx::Context> Door::context_for_doctor(const protocol::Hello& hello) const {
  if (!hello.examine) return std::nullopt;
  if (examination_ && !examination_->done()) fail("{}", kOneDoctor);
  for (const Expected& expected : expected_) {
    if (expected.doctors_context) return expected.doctors_context;
  }
  // Put changes which lanes UCX sets up, so consumers do not share this context.
  ucx::Network network = context_.network();
  network.put = true;
  if (hello.segment_bytes != network.segment_bytes) network.segment_bytes = 0;
  return ucx::Context(network);
}

protocol::Message Door::answer(const Caller& caller, const protocol::Hello& hello) {
  bool may_pass_later = false;
  try {
    const std::uint32_t version = protocol::agree({}, hello.versions);
    if (!options_.token.empty() && hello.proof.empty()) {
      fail("it has no token; give it the relay's (--token-file, or SubscriberOptions::token)");
    }
    if (!options_.token.empty() &&
        !same_secret(hello.proof, proof_of(options_.token, caller.nonce))) {
      fail("its token is wrong; give it the relay's (--token-file, or SubscriberOptions::token)");
    }
    may_pass_later = true;
    const auto passes = std::ranges::count_if(
        expected_, [](const Expected& expected) { return expected.deadline.has_value(); });
    if (!hello.examine && inside_ + passes >= options_.max_consumers) {
      fail("the relay has its {} consumers; raise output.max_consumers", options_.max_consumers);
    }
    if (passes >= kMaxPasses) fail("{} others are just connecting", passes);

    const std::optional<ucx::Context> doctors = context_for_doctor(hello);
    auto channel = std::make_unique<Channel>(doctors ? *doctors : context_for(hello.segment_bytes),
                                             Channel::Side::relay);
    protocol::Pass pass{version, channel->await(caller.call.local(), caller.call.peer()),
                        fresh_secret(), context_.network().rails};
    expected_.push_back({std::move(channel), pass.secret, caller.call.peer().text(),
                         now() + protocol::kConnectDeadline, doctors});
    return pass;
  } catch (const Error& error) {
    return protocol::Refusal{error.what(), may_pass_later};
  }
}

bool Door::tend(Expected& expected, Time time) {
  Channel& channel = *expected.channel;
  channel.progress(time, protocol::kConnectDeadline);
  for (protocol::Message& message : channel.take_messages()) {
    auto* join = std::get_if<protocol::Join>(&message);
    if (join == nullptr || !same_secret(join->secret, expected.secret)) continue;
    if (const auto& context = expected.doctors_context) {
      if (examination_) {
        channel.send(protocol::Refusal{kOneDoctor, true});
        dismissed_.push_back({std::move(expected.channel), time + kLinger});
        return true;
      }
      tell_of_refusal_("a doctor at {} is trying the paths", expected.name);
      examination_.emplace(*context, std::move(expected.channel), std::move(*join),
                           options_.patient, options_.log);
      return true;
    }
    if (!expected.deadline) channel.connect_to_worker(join->worker);
    ++inside_;
    admitted_.with([&](std::vector<Admitted>& admitted) {
      admitted.push_back({std::move(expected.channel), std::move(*join), expected.name});
    });
    arrivals_.ring();
    return true;
  }
  if (!expected.deadline || (time < *expected.deadline && !channel.failure())) return false;
  tell_of_refusal_(
      "warning: the consumer at {} did not connect over UCX ({}); if it lives, check that both "
      "ends have the same UCX version, and that no firewall closes their other ports",
      expected.name, channel.failure().value_or("it never showed its pass"));
  return true;
}

void Door::sleep(Time time) {
  std::vector<int> sockets;
  std::vector<ucx::Worker*> workers;
  if (listener_ && time >= deaf_until_) sockets.push_back(listener_->fd());
  for (const Caller& caller : callers_) sockets.push_back(caller.call.fd());
  for (Expected& expected : expected_) workers.push_back(&expected.channel->worker());
  for (Dismissed& leaving : dismissed_) workers.push_back(&leaving.channel->worker());
  const bool timers = time < deaf_until_ || !callers_.empty() || !workers.empty() || examination_;
  ucx::sleep_on(doorbell_, workers, timers ? Duration(100ms) : Duration(1h), std::move(sockets));
}

}  // namespace headrace
