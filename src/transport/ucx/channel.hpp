#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// One connection, with a worker to itself: a peer that dies in mid-write can wedge a whole
/// worker's shared-memory queue. It carries messages, and bulk transfers known by a number.
/// Peers' faults do not throw; they show in `failure` and `breach`.
class Channel {
 public:
  /// A relay takes no bulk transfers, and only short messages.
  enum class Side : std::uint8_t { relay, consumer };

  Channel(const ucx::Context& context, Side side);
  Channel(Channel&&) = delete;
  ~Channel();

  /// Returns the port on `local` to which `peer` can connect, until it has been heard.
  std::uint16_t await(const Address& local, const Address& peer);
  void connect(const Address& address);
  void connect_to_worker(const std::string& address);
  /// Fails when this beacon goes out. UCX is slow to notice a death where no listener was used.
  void watch(std::string liveness) { peer_liveness_ = std::move(liveness); }

  /// Moves data and heartbeats along. Returns whether anything happened.
  bool progress(Time time, Duration longest_silence = protocol::kSilence);
  ucx::Worker& worker() { return worker_; }
  [[nodiscard]] ucp_ep_h endpoint() const { return endpoint_; }

  void send(const protocol::Message& message);
  std::vector<protocol::Message> take_messages();

  /// `owner` keeps the bytes and their registration until they have left.
  void send_bulk(std::uint64_t number, Bytes bytes, const ucx::Registration& memory,
                 std::shared_ptr<const void> owner, bool probe);
  /// Null if UCX cannot use it.
  [[nodiscard]] std::shared_ptr<ucp_rkey> unpack(const std::string& remote_key) const;
  /// For a context with `put`. The bytes count as in flight only until they have left.
  void put(Bytes bytes, const ucx::Registration& memory, std::uint64_t address,
           const std::shared_ptr<ucp_rkey>& key, bool probe);
  /// Counts as a byte in flight until every put has arrived.
  void flush();
  /// What UCX says of the protocol of each transfer that was sent as a `probe` and has completed.
  std::vector<std::string> take_probes() { return std::exchange(probes_, {}); }

  /// The size of a transfer that the peer is waiting to make.
  [[nodiscard]] std::optional<std::size_t> offered(std::uint64_t number) const;
  void receive_bulk(std::uint64_t number, std::byte* into, const ucx::Registration& memory,
                    std::shared_ptr<const void> owner);
  /// Completes it without moving a byte.
  void skip_bulk(std::uint64_t number);
  /// The transfers received or skipped since the last call.
  std::vector<std::uint64_t> take_completed();
  [[nodiscard]] std::uint64_t bytes_in_flight() const { return bytes_in_flight_; }

  [[nodiscard]] bool ever_heard() const { return ever_heard_; }
  void fail(std::string reason);
  /// Why the connection is dead.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  /// What the peer sent that it must not. It can still be told so.
  [[nodiscard]] const std::optional<std::string>& breach() const { return breach_; }

 private:
  struct Request {
    void* handle = nullptr;
    std::optional<std::uint64_t> receives;
    std::size_t bulk_bytes = 0;
    bool probes = false;
    std::shared_ptr<const void> owner;
  };
  struct Offer {
    void* descriptor;
    std::size_t bytes;
  };

  void open(ucp_ep_params_t parameters);
  void close();
  void keep_alive(Time time, Duration longest_silence);
  void track(ucs_status_ptr_t outcome, Request request);
  bool reap();
  ucs_status_t on_message(std::size_t header_bytes, Bytes bytes, bool rendezvous);
  ucs_status_t on_offer(Bytes header, void* descriptor, std::size_t bytes, bool rendezvous);

  Side side_;
  ucx::Worker worker_;
  std::optional<ucx::Listener> listener_;
  ucp_ep_h endpoint_ = nullptr;
  std::vector<Request> requests_;
  std::vector<protocol::Message> messages_;
  std::map<std::uint64_t, Offer> offers_;
  std::vector<std::uint64_t> completed_;
  std::uint64_t bytes_in_flight_ = 0;
  std::vector<std::string> probes_;
  std::optional<std::string> failure_;
  std::optional<std::string> breach_;
  std::string peer_liveness_;
  bool heard_ = false;
  bool ever_heard_ = false;
  Time last_heard_;
  Ticker heartbeat_{protocol::kHeartbeat};
  Ticker watching_{100ms};
};

}  // namespace headrace
