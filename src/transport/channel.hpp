#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/protocol.hpp"
#include "transport/ucx.hpp"

namespace headrace {

/// One connection, with a worker to itself: a peer that dies in mid-write can wedge a whole
/// worker's shared-memory queue. It carries messages, and bulk transfers known by a sequence
/// number. Peers' faults do not throw; they show in `failure`.
class Channel {
 public:
  explicit Channel(const ucx::Context& context);
  Channel(Channel&&) = delete;
  ~Channel();

  /// May be called again after a failure in which nothing was heard.
  void connect(const Address& address);
  void accept(ucp_conn_request_h request);

  /// Moves data and heartbeats along. Returns whether anything happened.
  bool progress(Time time, Duration longest_silence = protocol::kSilence);
  ucx::Worker& worker() { return worker_; }

  void send(const protocol::Message& message);
  std::vector<protocol::Message> take_messages();

  /// `owner` keeps the bytes until they have left.
  void send_bulk(std::uint64_t sequence, Bytes bytes, const ucx::Registration& memory,
                 std::shared_ptr<const void> owner);
  /// The size of a transfer that the peer is waiting to make.
  [[nodiscard]] std::optional<std::size_t> offered(std::uint64_t sequence) const;
  void receive_bulk(std::uint64_t sequence, std::byte* into, const ucx::Registration& memory);
  /// The transfers, in either direction, that have completed since the last call.
  std::vector<std::uint64_t> take_completed();
  [[nodiscard]] std::uint64_t bytes_in_flight() const { return bytes_in_flight_; }
  /// What UCX says of the protocol that the probe was sent with.
  [[nodiscard]] const std::string& probe_protocol() const { return probe_protocol_; }

  void fail(std::string reason);
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  [[nodiscard]] bool ever_heard() const { return ever_heard_; }

 private:
  struct Request {
    void* handle;
    std::optional<std::uint64_t> sequence;  // None for a message.
    std::size_t bytes;
    std::shared_ptr<const void> owner;
  };
  struct Offer {
    void* descriptor;
    std::size_t bytes;
  };

  void open(ucp_ep_params_t parameters);
  void close();
  void track(ucs_status_ptr_t outcome, Request request);
  bool reap();
  ucs_status_t on_message(Bytes bytes, bool rendezvous);
  ucs_status_t on_offer(Bytes header, void* descriptor, std::size_t bytes, bool rendezvous);

  ucx::Worker worker_;
  ucp_ep_h endpoint_ = nullptr;
  std::vector<Request> requests_;
  std::vector<protocol::Message> messages_;
  std::map<std::uint64_t, Offer> offers_;
  std::vector<std::uint64_t> completed_;
  std::uint64_t bytes_in_flight_ = 0;
  std::string probe_protocol_;
  std::optional<std::string> failure_;
  bool heard_ = false;
  bool ever_heard_ = false;
  Time last_heard_;
  Ticker heartbeat_{protocol::kHeartbeat};
};

}  // namespace headrace
