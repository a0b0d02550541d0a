#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "transport/tcp/transfer_table.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

class DataSocket;

/// Returns how many data connections this process allows for one peer. Throws InputError if
/// HEADRACE_TCP_CONNECTIONS is not a number within the limit.
std::uint32_t allowed_data_connections();

/// One end of the plain TCP connections that carry a channel's large transfers, where UCX would
/// carry them over one. Each has a thread at both ends, because one core's copies limit a
/// connection. docs/design/data-connections.md describes them.
///
/// One thread at a time may call it, and only that thread drops the transfers' owners.
class DataConnections {
 public:
  DataConnections();
  DataConnections(DataConnections&&) = delete;
  ~DataConnections();

  /// Sets how many connections there may be. Their threads notify `doorbell` of every change.
  void allow(std::uint32_t most, Doorbell& doorbell);
  /// For the relay: listens on the devices of `rails`. Returns the message for the consumer, unless
  /// no connection can be made.
  std::optional<protocol::DataPorts> listen(const std::vector<Rail>& rails, bool v6,
                                            bool low_latency);
  /// For the relay: notes why it does not `listen`.
  void forgo(const std::string& why) { why_none_.set(why); }
  /// For the consumer: makes as many of the connections as it can. Returns a message for the relay
  /// if it has to leave some out. Throws Error if the relay has broken the protocol.
  std::optional<protocol::UnusedPorts> connect(const protocol::DataPorts& offered);
  /// For the relay: stops waiting for the connections that the consumer has left out.
  void give_up(const protocol::UnusedPorts& unused);
  /// The relay may start no transfer while this is true.
  [[nodiscard]] bool connecting() const { return settled_ < awaited_; }
  /// Returns text such as "4 connections", or the reason why UCX's one carries everything.
  [[nodiscard]] std::string describe() const;

  /// Whether a transfer of this size takes these connections. Both ends give the same answer once
  /// the consumer has heard from the relay on one.
  [[nodiscard]] bool carry(std::uint64_t bytes) const { return made_ > 0 && bytes >= smallest_; }
  /// Starts to send or to receive a transfer. `owner` keeps its memory alive until it has finished.
  void start(const Piece& whole, std::shared_ptr<const void> owner);
  /// Returns the transfers that have finished since the last call.
  std::vector<std::uint64_t> take_finished();
  [[nodiscard]] std::uint64_t bytes_in_flight() const { return bytes_in_flight_; }
  /// Returns whether any bytes of a transfer have arrived since the last call.
  bool take_heard() { return heard_ && heard_.exchange(false); }
  /// Why a connection has failed after it was made, if one has.
  [[nodiscard]] std::optional<std::string> failure() const;
  /// Stops the threads, and then drops the owners of unfinished transfers.
  void close();

 private:
  struct Connection;
  struct Started {
    std::uint64_t bytes;
    std::shared_ptr<const void> owner;
  };

  /// Opens a socket and starts its thread. Returns the socket's own address. Throws Error.
  Address add_connection(const Address& address, bool sends);
  /// Makes a connection and then carries pieces, until it fails or is closed.
  void serve(DataSocket& socket, bool sends);
  /// Exchanges the secret and the answer, and returns whether both were right.
  bool greet(DataSocket& socket, bool sends);
  [[noreturn]] void send_pieces(DataSocket& socket);
  [[noreturn]] void receive_pieces(DataSocket& socket);

  std::uint32_t most_ = 0;
  Doorbell* doorbell_ = nullptr;
  // These three do not change once there is a thread.
  std::string secret_;
  std::string answer_;
  std::uint64_t smallest_ = 0;

  std::size_t awaited_ = 0;
  std::string why_unused_;
  std::map<std::uint64_t, Started> started_;
  std::uint64_t bytes_in_flight_ = 0;

  TransferTable transfers_;
  std::atomic<std::uint32_t> settled_{0};  // Connections that were made or given up.
  std::atomic<std::uint32_t> made_{0};
  std::atomic<bool> heard_{false};
  std::atomic<bool> failed_{false};
  Guarded<std::string> failure_;
  Guarded<std::string> why_none_;
  std::list<Connection> connections_;
};

}  // namespace headrace
