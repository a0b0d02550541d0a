// One owner for each kind of UCX object.
#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/address.hpp"
#include "core/doorbell.hpp"
#include "memory/buffer.hpp"

namespace headrace::ucx {

void check(ucs_status_t status, std::string_view doing);

class Context {
 public:
  /// UCX needs to know beforehand which address family it will connect over.
  explicit Context(const Address& like);

  [[nodiscard]] ucp_context_h get() const { return context_.get(); }
  /// Throws InputError if UCX would take such memory for the host's.
  void require_support_for(MemoryKind kind) const;
  /// Host memory that peers on this machine can map, which spares one of two copies.
  [[nodiscard]] std::shared_ptr<std::byte> allocate_shared(std::size_t bytes) const;

 private:
  std::shared_ptr<ucp_context> context_;
};

/// A buffer, registered once. It must not outlive the buffer or the context.
class Registration {
 public:
  Registration(const Context& context, const Buffer& buffer);

  /// Without the handle, a request can stay pending for ever after its peer fails.
  void describe(ucp_request_param_t& request) const;

 private:
  std::shared_ptr<ucp_mem> handle_;
  ucs_memory_type_t type_;
};

class Worker {
 public:
  explicit Worker(const Context& context);

  [[nodiscard]] ucp_worker_h get() const { return worker_.get(); }
  /// Whether anything happened.
  bool progress();
  /// Whether it is safe to sleep until `fd()` is readable.
  bool arm() { return ucp_worker_arm(get()) == UCS_OK; }
  [[nodiscard]] int fd() const { return fd_; }

 private:
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
  int fd_ = -1;
};

/// Sleeps until rung, until one of the workers has work, or for `timeout`.
void sleep_on(Doorbell& doorbell, const std::vector<Worker*>& workers, Duration timeout);

class Listener {
 public:
  /// Throws InputError if the address cannot be bound.
  Listener(const Context& context, const Address& address);
  Listener(Listener&&) = delete;
  ~Listener();

  /// With the port that was chosen, if 0 was asked for.
  [[nodiscard]] const Address& address() const { return address_; }
  Worker& worker() { return worker_; }
  /// The caller makes an endpoint of each, or rejects it.
  std::vector<ucp_conn_request_h> take_requests();
  void reject_request(ucp_conn_request_h request) { ucp_listener_reject(listener_, request); }

 private:
  Worker worker_;
  ucp_listener_h listener_ = nullptr;
  Address address_;
  std::vector<ucp_conn_request_h> requests_;
};

}  // namespace headrace::ucx
