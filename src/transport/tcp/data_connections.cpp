#include "transport/tcp/data_connections.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "core/units.hpp"
#include "machine/interfaces.hpp"
#include "memory/buffer.hpp"
#include "memory/gpu.hpp"
#include "transport/tcp/data_socket.hpp"
#include "transport/wire/token.hpp"

namespace headrace {
namespace {

constexpr const char* kConnectionsVariable = "HEADRACE_TCP_CONNECTIONS";
constexpr std::uint32_t kMostByDefault = 6;
constexpr std::uint32_t kMostInProcess = 64;
// Data connections only add speed, so they leave this much to connections that need it.
constexpr Headroom kLeftForOthers{64, 256 * kMiB};
constexpr Duration kGreetingDeadline = 2s;
// Smaller transfers arrive sooner through UCX, which wakes no further threads.
constexpr std::uint64_t kSmallestTransfer = 64 * kKiB;
// Larger pieces leave connections idle when few batches are in flight.
constexpr std::uint64_t kPieceBytes = 512 * kKiB;
static_assert(kPieceBytes <= protocol::kLargestPiece);

/// One of the process's kMostInProcess places for a data connection.
class ConnectionPlace {
 public:
  /// Throws Error if none is free, or the process is near a limit.
  ConnectionPlace() {
    if (const std::string lack = lack_of(kLeftForOthers); !lack.empty()) fail("{}", lack);
    if (++taken() <= kMostInProcess) return;
    --taken();
    fail("other consumers have the process's {} data connections", kMostInProcess);
  }
  ConnectionPlace(ConnectionPlace&&) = delete;
  ~ConnectionPlace() { --taken(); }

 private:
  static std::atomic<std::uint32_t>& taken() {
    static std::atomic<std::uint32_t> count{0};
    return count;
  }
};

/// The pinned memory through which one thread passes pieces of device memory.
class Staging {
 public:
  /// Returns where a socket reads or writes the piece's bytes.
  std::byte* host_memory_for(const Piece& piece) {
    if (!piece.gpu) return piece.data;
    if (buffer_.size() == 0) {
      gpu::use(*piece.gpu);
      buffer_ = Buffer(MemoryKind::pinned, protocol::kLargestPiece);
    }
    return buffer_.data();
  }

 private:
  Buffer buffer_;
};

/// Returns the address at which UCX uses each rail's device.
std::vector<Address> hosts_of(const std::vector<Rail>& rails, bool v6) {
  const std::vector<InterfaceAddress> addresses = interface_addresses();
  std::vector<Address> hosts;
  for (const Rail& rail : rails) {
    if (rail.transport != "tcp") fail("{} carries a part of the frames", rail.device);
    const auto found = std::ranges::find_if(addresses, [&](const InterfaceAddress& address) {
      return address.name == rail.device && (address.host.find(':') != std::string::npos) == v6;
    });
    if (found == addresses.end()) fail("{} has only a link-local address", rail.device);
    hosts.push_back(Address::parse_host(found->host));
  }
  return hosts;
}

Bytes bytes_in(const std::string& text) { return std::as_bytes(std::span(text)); }

}  // namespace

std::uint32_t allowed_data_connections() {
  const char* const variable = secure_getenv(kConnectionsVariable);
  const std::string_view text = variable == nullptr ? "" : variable;
  if (text.empty()) return std::clamp(usable_cores() / 2, 1U, kMostByDefault);
  std::uint32_t count = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || stop != text.data() + text.size() ||
      count > protocol::kMaxDataConnections) {
    reject("{} is '{}'; give it a number from 0 to {}, or unset it", kConnectionsVariable, text,
           protocol::kMaxDataConnections);
  }
  return count;
}

struct DataConnections::Connection {
  Connection(DataSocket::Role role, const Address& address) : socket(role, address) {}

  ConnectionPlace place;
  DataSocket socket;
  std::optional<NamedThread> thread;
};

DataConnections::DataConnections() = default;

DataConnections::~DataConnections() { close(); }

void DataConnections::allow(std::uint32_t most, Doorbell& doorbell) {
  most_ = most;
  doorbell_ = &doorbell;
}

Address DataConnections::add_connection(const Address& address, bool sends) {
  std::list<Connection> added;
  Connection& connection =
      added.emplace_back(sends ? DataSocket::Role::listens : DataSocket::Role::connects, address);
  const Address local = connection.socket.local();
  connection.thread.emplace("hr-tcp",
                            [this, &connection, sends] { serve(connection.socket, sends); });
  connections_.splice(connections_.end(), added);
  return local;
}

std::optional<protocol::DataPorts> DataConnections::listen(const std::vector<Rail>& rails, bool v6,
                                                           bool low_latency) {
  std::vector<protocol::DataPort> ports;
  try {
    if (most_ == 0) fail("one end allows no data connections");
    if (most_ < rails.size()) fail("one end allows fewer data connections than there are rails");
    secret_ = fresh_secret();
    answer_ = fresh_secret();
    // With low latency, the threads that drive UCX poll, so it delivers a single piece sooner.
    smallest_ = low_latency ? kPieceBytes + 1 : kSmallestTransfer;
    const std::vector<Address> hosts = hosts_of(rails, v6);
    while (ports.size() < most_) {
      const Address local = add_connection(hosts.at(ports.size() % hosts.size()), true);
      const Bytes host = local.host_bytes();
      ports.push_back({{reinterpret_cast<const char*>(host.data()), host.size()}, local.port()});
    }
  } catch (const std::exception& error) {
    why_none_.set(message_of(error));
  }
  if (ports.empty()) return std::nullopt;
  awaited_ = ports.size();
  return protocol::DataPorts{std::move(ports), secret_, answer_, smallest_};
}

std::optional<protocol::UnusedPorts> DataConnections::connect(const protocol::DataPorts& offered) {
  const auto is_address = [](const protocol::DataPort& port) {
    return port.host.size() == sizeof(in_addr) || port.host.size() == sizeof(in6_addr);
  };
  if (offered.ports.size() > std::exchange(most_, 0) || offered.ports.empty() ||
      offered.answer.empty() || offered.smallest_transfer == 0 ||
      !std::ranges::all_of(offered.ports, is_address)) {
    fail("the relay broke the protocol in its data ports");
  }
  secret_ = offered.secret;
  answer_ = offered.answer;
  smallest_ = offered.smallest_transfer;
  protocol::UnusedPorts unused;
  for (std::uint32_t index = 0; index < offered.ports.size(); ++index) {
    const protocol::DataPort& port = offered.ports[index];
    try {
      add_connection(Address::from_bytes(bytes_in(port.host), port.port), false);
    } catch (const std::exception& error) {
      unused.indices.push_back(index);
      unused.why = message_of(error);
      log::debug("cannot make a data connection: {}", unused.why);
    }
  }
  return unused.indices.empty() ? std::nullopt : std::optional(std::move(unused));
}

void DataConnections::give_up(const protocol::UnusedPorts& unused) {
  why_unused_ = "the consumer cannot make more: " + protocol::printable(unused.why.substr(0, 256));
  std::uint32_t index = 0;
  for (Connection& connection : connections_) {
    if (std::ranges::count(unused.indices, index++) > 0) connection.socket.shut();
  }
}

std::string DataConnections::describe() const {
  const std::uint32_t made = made_;
  if (made == 0)
    return "1 connection through UCX, as " + (why_unused_.empty() ? why_none_.get() : why_unused_);
  return fmt::format("{} data connection{}", made, made > 1 ? "s" : "");
}

void DataConnections::serve(DataSocket& socket, bool sends) {
  const bool made = greet(socket, sends);
  if (made) ++made_;
  ++settled_;
  doorbell_->notify();
  try {
    if (made && sends) send_pieces(socket);
    if (made) receive_pieces(socket);
  } catch (const std::exception& error) {
    failure_.set("a data connection failed: " + message_of(error));
    failed_ = true;
    doorbell_->notify();
  }
  socket.shut();
}

bool DataConnections::greet(DataSocket& socket, bool sends) try {
  if (sends) {
    socket.accept(secret_, now() + kGreetingDeadline);
    socket.send(bytes_in(answer_));
    return true;
  }
  // From here, the relay's address may lead to another machine, whose bytes must not become frames.
  socket.send(bytes_in(secret_));
  std::string answer(answer_.size(), '\0');
  socket.receive(std::as_writable_bytes(std::span(answer)));
  return same_secret(answer, answer_);
} catch (const std::exception& error) {
  why_none_.set(message_of(error));
  return false;
}

void DataConnections::send_pieces(DataSocket& socket) {
  for (Staging staging;;) {
    const Piece piece = transfers_.take_next(kPieceBytes, protocol::kHeartbeat);
    const std::uint64_t size = piece.header.size;
    std::byte* const from = staging.host_memory_for(piece);
    if (piece.gpu) gpu::copy(from, piece.data, size);
    socket.send(std::as_bytes(std::span(&piece.header, 1)), {from, size});
    if (size > 0 && transfers_.finish(piece.header)) doorbell_->notify();
  }
}

void DataConnections::receive_pieces(DataSocket& socket) {
  for (Staging staging;;) {
    PieceHeader header;
    socket.receive(std::as_writable_bytes(std::span(&header, 1)));
    if (header.size == 0) continue;
    if (header.size > protocol::kLargestPiece) fail("a piece has {} bytes", header.size);
    const Piece piece = transfers_.take(header, protocol::kDataSilence);
    std::byte* const into = staging.host_memory_for(piece);
    for (std::uint64_t done = 0; done < header.size; heard_ = true)
      done += socket.receive_some(into == nullptr ? nullptr : into + done, header.size - done);
    if (piece.gpu) gpu::copy(piece.data, into, header.size);
    if (transfers_.finish(header)) doorbell_->notify();
  }
}

void DataConnections::start(const Piece& whole, std::shared_ptr<const void> owner) {
  if (!started_.emplace(whole.header.transfer, Started{whole.header.size, std::move(owner)}).second)
    fail("the relay broke the protocol: two transfers have one number");
  bytes_in_flight_ += whole.header.size;
  transfers_.add(whole);
}

std::vector<std::uint64_t> DataConnections::take_finished() {
  if (started_.empty()) return {};
  std::vector<std::uint64_t> finished = transfers_.take_finished();
  for (const std::uint64_t number : finished)
    bytes_in_flight_ -= started_.extract(number).mapped().bytes;
  return finished;
}

std::optional<std::string> DataConnections::failure() const {
  return failed_ ? std::optional(failure_.get()) : std::nullopt;
}

void DataConnections::close() {
  transfers_.close();
  for (Connection& connection : connections_) connection.socket.shut();
  connections_.clear();
  started_.clear();
}

}  // namespace headrace
