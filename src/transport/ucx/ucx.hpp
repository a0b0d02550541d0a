// One owner for each kind of UCX object. Each keeps its context alive.
#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/address.hpp"
#include "core/bytes.hpp"
#include "core/doorbell.hpp"
#include "memory/buffer.hpp"

namespace headrace::ucx {

void check(ucs_status_t status, std::string_view doing);

/// What UCX needs to know beforehand of the network that it will connect over.
struct Network {
  bool v6 = false;
  bool loopback = false;
  /// Empty and 0 leave the choice to UCX.
  std::vector<std::string> devices;
  std::uint32_t rails = 0;
  bool put = false;
  /// UCX 1.22 chooses shared memory that it then may not attach, and crashes.
  bool other_user = false;
  /// Over TCP, both ways, as in protocol::Challenge. A longer one than it expects crashes UCX.
  std::uint32_t segment_bytes = 0;

  bool operator==(const Network&) const = default;
  /// With the segments that this process would like.
  static Network of(const Address& address);
};

/// Any thread may use it, and copies share it.
class Context {
 public:
  /// Throws InputError for a device that UCX does not have.
  explicit Context(const Network& network);

  [[nodiscard]] ucp_context_h get() const { return context_.get(); }
  [[nodiscard]] const Network& network() const { return network_; }
  /// Such as tcp/eth0.
  [[nodiscard]] std::vector<std::string> resources() const;
  [[nodiscard]] bool supports(MemoryKind kind) const;
  /// Throws InputError if UCX would take such memory for the host's.
  void require_support_for(MemoryKind kind) const;

 private:
  Network network_;
  std::shared_ptr<ucp_context> context_;
};

/// Memory, registered once. Copies share the registration, which must not outlive the memory.
class Registration {
 public:
  Registration(const Context& context, Bytes memory, MemoryKind kind);
  /// Host memory that peers on this machine can map. It lives as long as the registration.
  static Registration allocate(const Context& context, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] bool is_host() const { return type_ == UCS_MEMORY_TYPE_HOST; }
  [[nodiscard]] bool covers(Bytes bytes) const;
  /// Without the handle, a request can stay pending for ever after its peer fails.
  /// A worker of another context registers the memory for itself.
  void describe(ucp_request_param_t& request, ucp_context_h context) const;
  /// What a peer needs to reach this memory.
  [[nodiscard]] std::string remote_key(const Context& context) const;

 private:
  Registration(const Context& context, const ucp_mem_map_params_t& parameters);

  ucp_context_h context_;
  std::shared_ptr<ucp_mem> handle_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  ucs_memory_type_t type_ = UCS_MEMORY_TYPE_HOST;
};

/// For one thread at a time. Copies share it.
class Worker {
 public:
  explicit Worker(const Context& context);

  [[nodiscard]] ucp_worker_h get() const { return worker_.get(); }
  [[nodiscard]] ucp_context_h context() const { return context_; }
  [[nodiscard]] std::string address() const;
  /// Whether anything happened.
  bool progress();
  /// The same for whoever waits, and does not act on what happened: the next `progress` tells it
  /// too.
  bool glance() { return untold_ = progress(); }
  /// Whether it is safe to sleep until `fd()` is readable.
  bool arm() { return ucp_worker_arm(get()) == UCS_OK; }
  [[nodiscard]] int fd() const { return fd_; }

 private:
  ucp_context_h context_;
  std::shared_ptr<ucp_worker> worker_;
  int fd_ = -1;
  bool untold_ = false;
};

/// Sleeps until rung, until one of the workers has work or `readable` is, or for `timeout`.
void sleep_on(Doorbell& doorbell, const std::vector<Worker*>& workers, Duration timeout,
              std::vector<int> readable = {});

/// Awaits one connection from one host, on a port of its own choice.
class Listener {
 public:
  Listener(const Worker& worker, const Address& local, const Address& peer);
  Listener(Listener&&) = delete;
  ~Listener();

  [[nodiscard]] std::uint16_t port() const { return port_; }
  /// Null but once. The caller makes an endpoint of it.
  ucp_conn_request_h take_request();

 private:
  Address peer_;
  ucp_listener_h listener_ = nullptr;
  std::uint16_t port_ = 0;
  std::vector<ucp_conn_request_h> requests_;
  bool taken_ = false;
};

}  // namespace headrace::ucx
