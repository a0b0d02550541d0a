#include "transport/visit.hpp"

#include <array>

#include "core/beacon.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"
#include "transport/channel.hpp"
#include "transport/dial.hpp"
#include "transport/mapping.hpp"
#include "transport/path.hpp"
#include "transport/shared_pool.hpp"
#include "transport/slowness.hpp"
#include "transport/traits.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kBatchBytes = 2 * kMiB;
constexpr std::array<std::uint64_t, 3> kSizes{128 * kKiB, kBatchBytes, protocol::kLargestTrial};

/// Takes in whatever the relay sends, until its answer comes.
class Line {
 public:
  explicit Line(const ucx::Context& context) : channel_(context, Channel::Side::consumer) {}

  Channel& channel() { return channel_; }

  template <typename Reply>
  std::optional<Reply> ask(const protocol::Message& question,
                           const std::shared_ptr<SharedPool>& sink) {
    channel_.send(question);
    while (!channel_.failure() && !channel_.breach()) {
      const bool worked = channel_.progress(now(), protocol::kConnectDeadline);
      for (; sink && channel_.offered(transfers_ + 1).value_or(SIZE_MAX) <= protocol::kLargestTrial;
           ++transfers_) {
        channel_.receive_bulk(transfers_ + 1, sink->frames().buffer().data(), sink->registration(),
                              sink);
      }
      channel_.take_completed();
      for (const protocol::Message& message : channel_.take_messages()) {
        if (const auto* reply = std::get_if<Reply>(&message)) return *reply;
      }
      if (!worked) ucx::sleep_on(doorbell_, {&channel_.worker()}, 100us);
    }
    return std::nullopt;
  }

 private:
  Doorbell doorbell_;
  Channel channel_;
  std::uint64_t transfers_ = 0;
};

}  // namespace

protocol::Traits own_traits(const std::vector<std::string>& devices) {
  return traits_of(ucx::Context({.devices = devices}));
}

Visit::Visit(const Address& relay, const std::string& token, const std::vector<MemoryKind>& kinds) {
  Doorbell doorbell;
  const Dial dial(relay, {token, true}, doorbell, [] { return false; });
  if (!dial.pass) fail("no relay at {} lets a doctor in ({})", relay.text(), dial.why_not);
  ucx::Network network = ucx::Network::of(relay);
  network.rails = dial.pass->rails;
  network.put = true;
  const ucx::Context context(network);
  own = traits_of(context);
  const auto beacon = std::make_shared<const Beacon>();
  std::vector<std::shared_ptr<SharedPool>> sinks;  // They outlive the line, which writes to them.
  Line line(context);
  line.channel().connect(relay.with_port(dial.pass->port));
  const auto welcomed = line.ask<protocol::Welcome>(
      protocol::Join{
          .version = dial.pass->version, .secret = dial.pass->secret, .beacon = beacon->name()},
      nullptr);
  if (!welcomed) fail("the relay at {}: {}", relay.text(), dial.hint());
  welcome = *welcomed;

  for (const MemoryKind kind : kinds) {
    const Ends ends{welcome.traits, own, network.loopback || !welcome.pool.remote_key.empty(),
                    welcome.pool.memory, kind};
    const auto& sink =
        sinks.emplace_back(std::make_shared<SharedPool>(context, kind, protocol::kLargestTrial));
    for (const bool put : {false, true}) {
      for (const std::uint64_t bytes : kSizes) {
        auto outcome = line.ask<protocol::Outcome>(
            protocol::Trial{bytes, sink->key().address, put ? sink->key().remote_key : ""}, sink);
        if (!outcome)
          fail("lost the relay in a trial ({})", line.channel().failure().value_or("bad message"));
        judge(outcome->path, ends);
        // The other cures are for frames, which never go by put.
        if (put && outcome->path.movement != Movement::emulated) outcome->path.slowness = {};
        rows.push_back({kind, put, bytes, outcome->path,
                        gbit_per_second(outcome->bytes, Duration(outcome->nanoseconds))});
        if (kind == kinds.front() && !put && bytes == kBatchBytes) path = outcome->path;
      }
    }
    if (kind != kinds.front()) continue;
    try {
      map_pool(line.channel(), welcome.pool, kind, beacon);
      path = path_in_place(welcome.pool.memory);
    } catch (const Error& error) {
      path.why_copy = error.what();
    }
  }
  line.ask<protocol::Goodbye>(protocol::Goodbye{}, nullptr);
}

}  // namespace headrace
