#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/address.hpp"
#include "core/histogram.hpp"
#include "core/log.hpp"
#include "core/stream_origin.hpp"
#include "headrace/wakeup.hpp"
#include "memory/gpu.hpp"
#include "memory/outlet.hpp"

namespace headrace {

struct OutgoingBatch;
class ReplyInbox;
struct StreamDescription;
namespace ucx {
class Context;
}

struct HubOptions {
  std::optional<Address> listen;
  StreamInfo stream;
  /// Its `id_step` is that of the batches that are given to `publish`.
  StreamOrigin origin;
  /// The size of a usual batch. It is at most a quarter of the pool.
  std::uint64_t batch_bytes = 1;
  /// The producer needs contiguous room for each whole batch, and cannot make do with a smaller
  /// one.
  bool whole_slots = false;
  bool takes_replies = false;
  WhenFull when_full = WhenFull::drop;
  /// At the end of the stream, how long to wait for consumers that release nothing.
  Duration close_timeout = 5s;
  MemoryKind memory = MemoryKind::host;
  std::size_t pool_bytes = 0;
  std::optional<int> gpu;
  std::vector<std::string> devices;
  std::uint32_t rails = 0;
  std::string token;
  Require require = Require::nothing;
  std::size_t max_consumers = 256;
  log::Logger log;
};

/// Distributes batches to groups of consumers, on a thread of its own. Both the relay and the
/// public Publisher are built on it. Any thread may call it.
class Hub : public Outlet {
 public:
  struct Status {
    GroupLedger groups;
    /// For each group, the frames that were published before its first member joined.
    std::map<std::string, std::uint64_t> before_joining;
    std::vector<Connection> connections;
    std::uint64_t quarantined = 0;
    Histogram turnaround;
  };

  static std::unique_ptr<Hub> open(HubOptions options);
  /// Throws InputError if UCX cannot serve that address with those devices.
  static void check(const HubOptions& options);

  /// The pool that published batches must come from.
  virtual FramePool& pool() = 0;
  [[nodiscard]] virtual const ucx::Context& context() const = 0;
  /// Publishes a batch once the event `filled` is done, and after every batch that was posted
  /// earlier.
  virtual void post(OutgoingBatch outgoing, std::optional<gpu::Event> filled) = 0;
  /// Sets what consumers are told as they join, or else with their first batch.
  virtual void describe(const StreamDescription& description) = 0;
  /// Sets whether the hub's thread polls while it has a consumer, and asks those that join to poll.
  virtual void set_low_latency(bool on) = 0;
  /// Sets the name in etcd that consumers are told of, so that those of other names can stay away.
  virtual void set_announced(const std::string& name) = 0;
  /// Frees the frames that are being kept for latest-only consumers.
  virtual void make_room() = 0;
  /// Like `end`, but consumers are told that the stream has ended because of this error.
  /// Those of release 0.1 cannot be told. As in that release, they are disconnected if the stream
  /// was `cut_short`, and see a normal end if it was wound down in order.
  virtual void end_in_failure(std::uint64_t lost, std::string reason, bool cut_short) = 0;
  /// Stops without ending the stream. Consumers are told the reason, and try to reconnect.
  virtual void abandon(std::string reason) = 0;

  /// It stays empty unless the hub `takes_replies`.
  virtual ReplyInbox& replies() = 0;
  /// As Publisher::wake.
  virtual void wake(const Wakeup& wakeup) = 0;

  /// Throws Error if the hub has no listener.
  [[nodiscard]] virtual Address address() const = 0;
  virtual std::string invite() = 0;
  [[nodiscard]] virtual std::size_t consumers() const = 0;
  [[nodiscard]] virtual Status status() const = 0;
  [[nodiscard]] GroupLedger ledger() const final { return status().groups; }
};

}  // namespace headrace
