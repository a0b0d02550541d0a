// Owning wrappers for UCX's objects. A registration or a worker keeps its context alive.
#pragma once

#include <ucp/api/ucp.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/address.hpp"
#include "core/bytes.hpp"
#include "core/doorbell.hpp"
#include "memory/buffer.hpp"

namespace headrace::ucx {

void check(ucs_status_t status, std::string_view doing);

/// The settings that must be known when a context is created.
struct Network {
  bool v6 = false;
  bool loopback = false;
  /// An empty `devices` and 0 `rails` leave the choice to UCX.
  std::vector<std::string> devices;
  std::uint32_t rails = 0;
  bool put = false;
  /// The peer runs as another user, so shared memory is turned off. UCX 1.22 would choose it, fail
  /// to attach it, and crash.
  bool other_user = false;
  /// The relay's sizes of shared-memory queues, where they differ from this process's.
  std::map<std::string, std::string> queue_sizes;
  /// The TCP segment size for both directions, as in protocol::Challenge. UCX crashes if it
  /// receives a longer segment than it expects.
  std::uint32_t segment_bytes = 0;

  bool operator==(const Network&) const = default;
  /// Returns the settings for an address, with the segment size that this process prefers.
  static Network of(const Address& address);
};

/// Lists the TCP and RDMA devices that UCX would use now.
std::set<std::string> network_devices(bool v6);

/// A UCP context. Any thread may use it, and copies share it.
class Context {
 public:
  /// Throws InputError for a device that UCX does not have.
  explicit Context(const Network& network);

  [[nodiscard]] ucp_context_h get() const { return context_.get(); }
  [[nodiscard]] const Network& network() const { return network_; }
  /// Lists UCX's transports and devices, in the form tcp/eth0.
  [[nodiscard]] std::vector<std::string> resources() const;
  /// Lists UCX's memory domains, such as sysv, in the order in which remote keys count them.
  [[nodiscard]] std::vector<std::string> memory_domains() const;
  /// The `working_links` from when the context was made, or nothing if they changed meanwhile. A
  /// context never learns of later changes.
  [[nodiscard]] const std::vector<std::string>& links() const { return links_; }
  /// Whether every transport can wake a thread that sleeps on a worker's descriptor.
  [[nodiscard]] bool raises_events() const { return raises_events_; }
  [[nodiscard]] bool supports(MemoryKind kind) const;
  /// Throws InputError if UCX would mistake this kind of memory for host memory.
  void require_support_for(MemoryKind kind) const;

 private:
  Network network_;
  std::vector<std::string> links_;
  std::shared_ptr<ucp_context> context_;
  bool raises_events_ = true;
};

/// Memory that is registered with UCX. Copies share the registration, which must not outlive the
/// memory.
class Registration {
 public:
  Registration(const Context& context, Bytes memory, MemoryKind kind);
  /// Allocates host memory that peers on this machine can map. It lives as long as the
  /// registration.
  static Registration allocate(const Context& context, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] bool is_host() const { return type_ == UCS_MEMORY_TYPE_HOST; }
  [[nodiscard]] bool covers(Bytes bytes) const;
  /// Adds the memory's type and handle to a request. Without the handle, a request can stay pending
  /// for ever after its peer fails. The handle is left out for a worker of another context. The
  /// memory must not be registered with that one, which then registers it on first use.
  void describe(ucp_request_param_t& request, ucp_context_h context) const;
  /// Returns the packed key with which a peer can reach this memory.
  [[nodiscard]] std::string remote_key(const Context& context) const;

 private:
  Registration(const Context& context, const ucp_mem_map_params_t& parameters);

  ucp_context_h context_;
  std::shared_ptr<ucp_mem> handle_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  ucs_memory_type_t type_ = UCS_MEMORY_TYPE_HOST;
};

/// A UCP worker, which one thread at a time may use. Copies share it.
class Worker {
 public:
  explicit Worker(const Context& context);

  [[nodiscard]] ucp_worker_h get() const { return worker_.get(); }
  [[nodiscard]] ucp_context_h context() const { return context_; }
  [[nodiscard]] std::string address() const;
  /// Runs UCX's pending work, and returns whether anything happened.
  bool progress();
  /// Like `progress`, for a thread that is only waiting and does not act on what happened. If this
  /// returns true, the next `progress` does too, so the event is not missed.
  bool progress_while_waiting() { return unreported_progress_ = progress(); }
  /// Returns whether it is safe to sleep until `fd()` is readable.
  bool arm() { return ucp_worker_arm(get()) == UCS_OK; }
  /// If not, a message can arrive while `fd()` stays silent, although arming has succeeded.
  [[nodiscard]] bool raises_events() const { return raises_events_; }
  [[nodiscard]] int fd() const { return fd_; }

 private:
  ucp_context_h context_;
  std::shared_ptr<ucp_worker> worker_;
  int fd_ = -1;
  bool raises_events_;
  bool unreported_progress_ = false;
};

/// Sleeps until the doorbell is notified, a worker has work, one of the `readable` descriptors is
/// ready, or `timeout` has passed. It returns within about 50 µs if a worker cannot wake it.
void sleep_on(Doorbell& doorbell, const std::vector<Worker*>& workers, Duration timeout,
              std::vector<int> readable = {});

/// Awaits one connection from one host, on a port that the kernel chooses.
class Listener {
 public:
  Listener(const Worker& worker, const Address& local, const Address& peer);
  Listener(Listener&&) = delete;
  ~Listener();

  [[nodiscard]] std::uint16_t port() const { return port_; }
  /// Returns the first request from the expected host, for the caller to make an endpoint of, and
  /// rejects all others. It is null before that request has come, and on every call afterwards.
  ucp_conn_request_h take_request();

 private:
  Address peer_;
  ucp_listener_h listener_ = nullptr;
  std::uint16_t port_ = 0;
  std::vector<ucp_conn_request_h> requests_;
  bool taken_ = false;
};

}  // namespace headrace::ucx
