#include "transport/probe/server/probe_server.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/liveness_socket.hpp"
#include "memory/gpu.hpp"
#include "transport/path/path.hpp"
#include "transport/ucx/capabilities.hpp"

namespace headrace {
namespace {

constexpr Duration kTrialTime = 100ms;
constexpr std::uint64_t kMaxInFlight = 16;

}  // namespace

ProbeServer::ProbeServer(ucx::Context context, std::unique_ptr<Channel> channel,
                         protocol::Join join, Options options, log::Logger log)
    : context_(std::move(context)),
      channel_(std::move(channel)),
      join_(std::move(join)),
      options_(std::move(options)),
      log_(std::move(log)),
      thread_("hr-examine", [this] { serve(); }) {}

ProbeServer::~ProbeServer() {
  stop_ = true;
  doorbell_.notify();
}

bool ProbeServer::should_continue(const Channel& channel) const {
  return !stop_ && !channel.failure() && !channel.violation() && now() < deadline_;
}

void ProbeServer::serve() {
  std::optional<SharedPool> pool;
  // The channel must close before the pool is freed.
  const std::unique_ptr<Channel> channel = std::move(channel_);
  try {
    answer(*channel, pool);
  } catch (const std::exception& error) {
    log_(log::Level::warning, "a doctor's probe failed: {}", message_of(error));
    channel->send(protocol::Refusal{message_of(error), true});
    for (deadline_ = now() + 1s; should_continue(*channel); doorbell_.wait(1ms))
      channel->progress(now());
  }
}

void ProbeServer::answer(Channel& channel, std::optional<SharedPool>& pool) {
  if (options_.gpu) gpu::use(*options_.gpu);
  // A UCX without CUDA cannot receive from device memory, so its consumer's frames are staged.
  // The doctor of release 0.1 does not tell its capabilities.
  const protocol::Capabilities& theirs = join_.capabilities;
  const bool staged =
      options_.memory == MemoryKind::device && !theirs.ucx_version.empty() && !theirs.cuda;
  pool.emplace(context_, staged ? MemoryKind::pinned : options_.memory, protocol::kLargestTrial);
  protocol::Welcome welcome{.pool = {options_.memory},
                            .capabilities = capabilities_of(context_),
                            .require = options_.require};
  options_.describe(welcome);
  if (!staged && LivenessSocket::is_alive(join_.liveness)) welcome.pool = pool->key();
  channel.send(welcome);
  while (should_continue(channel)) {
    const bool worked = channel.progress(now(), protocol::kJoiningDeadline);
    for (const protocol::Message& message : channel.take_messages()) {
      if (std::holds_alternative<protocol::Goodbye>(message)) return;
      if (const auto* trial = std::get_if<protocol::Trial>(&message)) {
        if (transfers_ == 0) log_(log::Level::info, "a doctor is measuring the paths");
        channel.send(run(*trial, *pool, channel));
      }
    }
    if (!worked) ucx::sleep_on(doorbell_, {&channel.worker()}, 100ms);
  }
  if (const auto& failure = channel.failure()) fail("{}", *failure);
}

protocol::Outcome ProbeServer::run(const protocol::Trial& trial, SharedPool& pool,
                                   Channel& channel) {
  if (trial.bytes == 0 || trial.bytes > protocol::kLargestTrial)
    fail("the doctor asked for a trial of an invalid size");
  const Bytes bytes = pool.frames().buffer().bytes().first(trial.bytes);
  const bool put = !trial.remote_key.empty();
  const auto key = put ? channel.unpack(trial.remote_key) : nullptr;
  if (put && !key) return {};
  const auto send = [&](bool probe) {
    if (put) return channel.put(bytes, pool.registration(), trial.address, key, probe);
    channel.send_bulk(++transfers_, bytes, pool.registration(), nullptr, probe);
  };
  const auto wait_for = [&](std::uint64_t in_flight) {
    while (should_continue(channel) && channel.bytes_in_flight() > in_flight) {
      if (!channel.progress(now())) ucx::sleep_on(doorbell_, {&channel.worker()}, 100us);
    }
  };
  const auto settle = [&] {
    if (put) channel.flush();  // A put completes at this end before its bytes have arrived.
    wait_for(0);
  };

  send(true);  // The first transfer also maps the memory, so it is not timed.
  settle();
  protocol::Outcome outcome;
  for (const std::string& probe : channel.take_probes()) outcome.path = path_from_probe(probe);
  if (pool.key().memory != options_.memory) outcome.path.movement = Movement::staged;
  const std::uint64_t window = std::min(kMaxInFlight * trial.bytes, protocol::kLargestTrial);
  const Time began = now();
  do {
    send(false);
    outcome.bytes += trial.bytes;
    if (outcome.bytes % window < trial.bytes && put) settle();
    wait_for(window - 1);
  } while (should_continue(channel) && now() - began < kTrialTime);
  settle();
  outcome.nanoseconds = static_cast<std::uint64_t>((now() - began).count());
  return outcome;
}

}  // namespace headrace
