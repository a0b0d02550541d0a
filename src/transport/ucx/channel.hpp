#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/file_descriptor.hpp"
#include "core/headroom.hpp"
#include "transport/tcp/data_connections.hpp"
#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

struct PoolContext;

/// One UCX connection. It carries protocol messages, and bulk transfers that are identified by a
/// number. Each channel has a worker of its own, because a peer that dies in mid-write can block a
/// whole worker's shared-memory queue. If the channel has data connections, those carry its large
/// transfers instead of UCX.
///
/// One thread at a time may use a channel. Only the destructor waits for the peer, for at most a
/// second. A peer's faults never throw: `failure` reports a dead or silent peer, and `violation` a
/// malformed message. After a failure, sending does nothing. The channel keeps each transfer's
/// `owner` until UCX has finished with the transfer, or the channel has been closed. UCX does not
/// guarantee that messages and transfers arrive in order.
class Channel {
 public:
  /// The relay's side refuses bulk transfers and long messages, until `accept_replies`.
  enum class Side : std::uint8_t { relay, consumer };

  /// What UCX may take while it connects, beyond what a channel has from the start.
  static constexpr Headroom kConnecting{4, std::size_t{16} << 20U};

  /// Throws Error if the process is too close to a limit to be sure of connecting.
  Channel(const ucx::Context& context, Side side);
  /// Makes the relay's side of a channel that serves a pool.
  explicit Channel(std::shared_ptr<const PoolContext> pool);
  Channel(Channel&&) = delete;
  ~Channel();

  /// Listens on `local` for one connection from the host of `peer`, and returns the port. The port
  /// closes when the peer's first message arrives. Throws Error if UCX cannot serve `local`.
  std::uint16_t await(const Address& local, const Address& peer);
  void connect(const Address& address);
  void connect_to_worker(const std::string& address);
  /// Makes the channel fail when the peer's LivenessSocket closes. On a connection that was made
  /// without a listener, UCX is slow to notice that the peer has died.
  void watch(std::string liveness) { peer_liveness_ = std::move(liveness); }

  /// Advances transfers, sends heartbeats and checks for silence. Returns whether anything
  /// happened.
  bool progress(Time time, Duration longest_silence = protocol::kSilence);
  ucx::Worker& worker() { return worker_; }
  /// Only a channel that serves a pool has this.
  [[nodiscard]] const PoolContext& pool() const { return *pool_; }
  [[nodiscard]] ucp_ep_h endpoint() const { return endpoint_; }
  DataConnections& data_connections() { return data_connections_; }

  /// Sets the protocol version that the two ends have agreed on.
  void speak(std::uint32_t version) { version_ = version; }
  void accept_replies() { accepts_replies_ = true; }
  void send(const protocol::Message& message) { send_encoded(protocol::encode(message, version_)); }
  void send(const protocol::NoticeView& notice) {
    send_encoded(protocol::encode(notice, version_));
  }
  std::vector<protocol::Message> take_messages();

  /// `owner` keeps the bytes and their registration alive until they have been sent.
  void send_bulk(std::uint64_t number, Bytes bytes, const ucx::Registration& memory,
                 std::shared_ptr<const void> owner, bool probe);
  /// Unpacks a peer's remote key. Returns null if UCX cannot use the key.
  [[nodiscard]] std::shared_ptr<ucp_rkey> unpack(const std::string& remote_key) const;
  /// Needs a context made with `Network::put`. The bytes count as in flight until they have left,
  /// which may be before they have arrived.
  void put(Bytes bytes, const ucx::Registration& memory, std::uint64_t address,
           const std::shared_ptr<ucp_rkey>& key, bool probe);
  /// Keeps `bytes_in_flight` above 0 until every earlier put has arrived.
  void flush();
  /// Returns UCX's description of each `probe` transfer that has completed since the last call.
  std::vector<std::string> take_probes() { return std::exchange(probes_, {}); }

  /// Tells the channel of a transfer that a Notice names. Data connections have no offers of their
  /// own, so call this before each `offered`.
  void expect_bulk(std::uint64_t number, std::size_t bytes);
  /// Returns the size of a transfer, if the peer is waiting to make it.
  [[nodiscard]] std::optional<std::size_t> offered(std::uint64_t number) const;
  void receive_bulk(std::uint64_t number, std::byte* into, const ucx::Registration& memory,
                    std::shared_ptr<const void> owner);
  /// Completes an offered transfer without keeping its bytes.
  void skip_bulk(std::uint64_t number);
  /// Returns the transfers that were received or skipped since the last call.
  std::vector<std::uint64_t> take_completed();
  [[nodiscard]] std::uint64_t bytes_in_flight() const;

  [[nodiscard]] bool ever_heard() const { return ever_heard_; }
  void fail(std::string reason);
  /// Why the connection is dead, if it is.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  /// How the peer broke the protocol, if it did. The channel still works, so a Refusal can be sent.
  [[nodiscard]] const std::optional<std::string>& violation() const { return violation_; }

 private:
  struct Request {
    void* handle = nullptr;
    std::optional<std::uint64_t> receives;
    std::size_t bulk_bytes = 0;
    bool probes = false;
    std::shared_ptr<const void> owner;
  };
  struct Offer {
    void* descriptor;  // Null if the data connections carry the transfer.
    std::size_t bytes;
  };

  void open(ucp_ep_params_t parameters);
  void close();
  void keep_alive(Time time, Duration longest_silence);
  void send_encoded(std::vector<std::byte> message);
  void track(ucs_status_ptr_t outcome, Request request);
  bool reap();
  bool reap_data_connections();
  ucs_status_t on_message(std::size_t header_bytes, Bytes bytes, bool rendezvous);
  ucs_status_t on_offer(Bytes header, void* descriptor, std::size_t bytes, bool rendezvous);

  Side side_;
  std::uint32_t version_ = protocol::kNewestVersion;
  bool accepts_replies_ = false;
  std::shared_ptr<const PoolContext> pool_;
  Claim claim_;
  ucx::Worker worker_;
  /// This is freed just before the worker closes, since UCX aborts if it then has no descriptor.
  FileDescriptor spare_;
  std::optional<ucx::Listener> listener_;
  ucp_ep_h endpoint_ = nullptr;
  DataConnections data_connections_;
  std::vector<Request> requests_;
  std::vector<protocol::Message> messages_;
  std::map<std::uint64_t, Offer> offers_;
  std::vector<std::uint64_t> completed_;
  std::uint64_t bytes_in_flight_ = 0;
  std::vector<std::string> probes_;
  std::optional<std::string> failure_;
  std::optional<std::string> violation_;
  std::string peer_liveness_;
  bool heard_ = false;
  bool ever_heard_ = false;
  Time last_heard_;
  Ticker heartbeat_{protocol::kHeartbeat};
  Ticker watching_{100ms};
};

}  // namespace headrace
