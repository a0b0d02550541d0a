#include "transport/probe/client/probe_client.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/liveness_socket.hpp"
#include "core/units.hpp"
#include "transport/path/path.hpp"
#include "transport/path/path_diagnosis.hpp"
#include "transport/subscribe/connector.hpp"
#include "transport/ucx/channel.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/pool_mapping.hpp"
#include "transport/ucx/shared_pool.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kBatchBytes = 2 * kMiB;
constexpr std::array<std::uint64_t, 3> kSizes{128 * kKiB, kBatchBytes, protocol::kLargestTrial};

/// The UCX connection to a relay's ProbeServer.
class ProbeConnection {
 public:
  explicit ProbeConnection(const ucx::Context& context)
      : channel_(context, Channel::Side::consumer) {}

  Channel& channel() { return channel_; }

  /// Sends a message and waits for the reply. Transfers that come meanwhile are received into
  /// `sink`.
  template <typename Reply>
  std::optional<Reply> ask(const protocol::Message& question,
                           const std::shared_ptr<SharedPool>& sink) {
    channel_.send(question);
    while (!channel_.failure() && !channel_.violation()) {
      const bool worked = channel_.progress(now(), protocol::kConnectDeadline);
      for (; sink && channel_.offered(transfers_ + 1).value_or(SIZE_MAX) <= protocol::kLargestTrial;
           ++transfers_) {
        channel_.receive_bulk(transfers_ + 1, sink->frames().buffer().data(), sink->registration(),
                              sink);
      }
      channel_.take_completed();
      for (const protocol::Message& message : channel_.take_messages()) {
        if (const auto* reply = std::get_if<Reply>(&message)) return *reply;
        if (const auto* refusal = std::get_if<protocol::Refusal>(&message)) {
          refusal_ = *refusal;
          return std::nullopt;
        }
      }
      if (!worked) ucx::sleep_on(doorbell_, {&channel_.worker()}, 100us);
    }
    return std::nullopt;
  }

  [[nodiscard]] const std::optional<protocol::Refusal>& refusal() const { return refusal_; }
  [[nodiscard]] std::string why_no_reply() const {
    return refusal_ ? refusal_->reason : channel_.failure().value_or("bad message");
  }

 private:
  Doorbell doorbell_;
  Channel channel_;
  std::optional<protocol::Refusal> refusal_;
  std::uint64_t transfers_ = 0;
};

/// Runs a probe. Before each step that can fail, it sets `fix_` to the fix for that failure.
class ProbeClient {
 public:
  ProbeClient(ProbeResult& result, const Address& relay) : result_(result), relay_(relay) {}

  void run(const std::string& token, const std::vector<MemoryKind>& kinds) {
    const HandshakeResult admission = get_pass(token);
    ucx::Network network = admission.adapt(ucx::Network::of(relay_));
    network.put = true;
    fix_ = "headrace doctor  # without an address";
    const ucx::Context context(network);
    result_.own = capabilities_of(context);
    // These must outlive the connection, which writes to them.
    std::vector<std::shared_ptr<SharedPool>> sinks;
    sinks.reserve(kinds.size());
    for (const MemoryKind kind : kinds)
      sinks.push_back(std::make_shared<SharedPool>(context, kind, protocol::kLargestTrial));
    ProbeConnection connection(context);
    const protocol::Welcome& welcome = result_.welcome.emplace(join(connection, admission));

    fix_ = "headrace doctor  # on the relay's machine, with its variables; and read its log";
    const bool one_machine = network.loopback || !welcome.pool.remote_key.empty();
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      try_sizes(connection,
                {welcome.capabilities, result_.own, one_machine, welcome.pool.memory, kinds[i]},
                sinks[i]);
    }
    for (const ProbeResult::Row& row : result_.rows) {
      if (row.memory == kinds.front() && !row.put && row.bytes == kBatchBytes)
        result_.path = row.path;
    }
    try {
      map_pool(connection.channel(), welcome.pool, kinds.front(), liveness_);
      result_.path = path_in_place(welcome.pool.memory);
    } catch (const Error& error) {
      if (can_copy_from_pool(connection.channel(), welcome, kinds.front()))
        result_.path = path_from_pool(welcome.pool.memory, kinds.front());
      result_.path.why_copy = error.what();
    }
    connection.ask<protocol::Goodbye>(protocol::Goodbye{}, nullptr);
  }

  [[nodiscard]] const std::string& fix() const { return fix_; }

 private:
  bool can_copy_from_pool(Channel& channel, const protocol::Welcome& welcome, MemoryKind kind) try {
    return may_share(welcome.pool.memory, welcome.capabilities) &&
           may_share(welcome.pool.memory, result_.own) &&
           map_pool_to_copy(channel, welcome.pool, kind);
  } catch (const Error&) {
    return false;
  }

  [[nodiscard]] std::string try_again() const {
    return "sleep 10 && headrace doctor " + relay_.text();
  }

  HandshakeResult get_pass(const std::string& token) {
    Doorbell doorbell;
    try {
      HandshakeResult admission = handshake(relay_, {token, true}, doorbell, [] { return false; });
      if (admission.pass) return admission;
      const bool answered = !admission.challenge.ucx_version.empty();
      fix_ = answered
                 ? try_again()
                 : fmt::format("ss -tlpn 'sport = {}'  # on the relay's machine", relay_.port());
      fail("cannot probe a relay at {} ({})", relay_.text(), admission.why_not);
    } catch (const Error& error) {
      if (!fix_.empty()) throw;
      const bool for_token =
          std::string_view(error.what()).find("--token-file") != std::string::npos;
      fix_ = for_token ? fmt::format(
                             "headrace doctor {} --token-file token  # a copy of the "
                             "relay's output.token_file",
                             relay_.text())
                       : "headrace --version  # at both ends";
      throw;
    }
  }

  protocol::Welcome join(ProbeConnection& connection, const HandshakeResult& admission) {
    const protocol::Pass pass = admission.pass.value_or(protocol::Pass{});
    connection.channel().connect(relay_.with_port(pass.port));
    const auto welcome =
        connection.ask<protocol::Welcome>(protocol::Join{.version = pass.version,
                                                         .secret = pass.secret,
                                                         .liveness = liveness_->name(),
                                                         .capabilities = result_.own},
                                          nullptr);
    if (welcome) return *welcome;
    if (connection.refusal()) {
      fix_ = try_again();
      fail("the relay at {}: {}", relay_.text(), connection.why_no_reply());
    }
    fix_ = result_.own.variables.empty()
               ? "headrace doctor  # on the relay's machine, with its variables"
               : removal_of(result_.own.variables) + "  # or set them at both ends";
    fail("the relay at {}: {}", relay_.text(), admission.hint(relay_));
  }

  void try_sizes(ProbeConnection& connection, const PathEnds& ends,
                 const std::shared_ptr<SharedPool>& sink) {
    const auto protocols = find_variable(ends.relay.variables, {"UCX_PROTO_ENABLE"});
    for (const bool put : {false, true}) {
      // UCX's old protocols cannot describe a put, and recent versions refuse to make one.
      if (put && protocols && is_off(*protocols)) continue;
      for (const std::uint64_t bytes : kSizes) {
        auto outcome = connection.ask<protocol::Outcome>(
            protocol::Trial{bytes, sink->key().address, put ? sink->key().remote_key : ""}, sink);
        if (!outcome) fail("lost the relay in a trial ({})", connection.why_no_reply());
        diagnose_path(outcome->path, ends);
        // The other diagnoses are about frames, which never travel by put.
        if (put && outcome->path.movement != Movement::emulated) outcome->path.diagnosis = {};
        result_.rows.push_back({ends.consumer_memory, put, bytes, outcome->path,
                                gbit_per_second(outcome->bytes, Duration(outcome->nanoseconds))});
      }
    }
  }

  ProbeResult& result_;
  Address relay_;
  std::shared_ptr<const LivenessSocket> liveness_ = std::make_shared<const LivenessSocket>();
  std::string fix_;
};

}  // namespace

protocol::Capabilities own_capabilities(const std::vector<std::string>& devices) {
  const ucx::Context context({.devices = devices});
  // UCX's transports read their variables only when a worker is created.
  const ucx::Worker worker(context);
  return capabilities_of(context);
}

std::optional<protocol::Welcome> fetch_welcome(std::span<const Address> addresses,
                                               const std::string& token, Time deadline,
                                               std::string& why_not) {
  Doorbell doorbell;
  const HandshakeResult admission =
      handshake_with_any(addresses, {token, true, deadline}, doorbell, [] { return false; });
  why_not = admission.why_not;
  if (!admission.pass) return std::nullopt;
  ucx::Network network = admission.adapt(ucx::Network::of(admission.peer));
  network.put = true;
  const ucx::Context context(network);
  ProbeConnection connection(context);
  connection.channel().connect(admission.peer.with_port(admission.pass->port));
  auto welcome = connection.ask<protocol::Welcome>(
      protocol::Join{.version = admission.pass->version, .secret = admission.pass->secret},
      nullptr);
  if (welcome) {
    connection.ask<protocol::Goodbye>(protocol::Goodbye{}, nullptr);
  } else {
    why_not = connection.refusal() ? connection.why_no_reply() : admission.hint(admission.peer);
  }
  return welcome;
}

ProbeResult probe_relay(const Address& relay, const std::string& token,
                        const std::vector<MemoryKind>& kinds) {
  ProbeResult result;
  ProbeClient client(result, relay);
  try {
    client.run(token, kinds);
  } catch (const Error& error) {
    result.obstacle = {error.what(), client.fix()};
  }
  return result;
}

}  // namespace headrace
