#include "transport/ucx.hpp"

#include <cstdlib>
#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace::ucx {
namespace {

/// The user's own UCX_ variable wins.
void prefer(ucp_config_t* config, const std::string& name, const char* value) {
  if (secure_getenv(("UCX_" + name).c_str()) == nullptr)
    ucp_config_modify(config, name.c_str(), value);
}

std::shared_ptr<ucp_mem> map(ucp_context_h context, const ucp_mem_map_params_t& parameters) {
  ucp_mem_h handle = nullptr;
  check(
      ucp_mem_map(context, &parameters, &handle),
      fmt::format("registering {} (is `ulimit -l` high enough?)", format_size(parameters.length)));
  return {handle, [context](ucp_mem_h mapped) { ucp_mem_unmap(context, mapped); }};
}

}  // namespace

void check(ucs_status_t status, std::string_view doing) {
  if (status != UCS_OK) fail("UCX failed while {}: {}", doing, ucs_status_string(status));
}

Context::Context(const Address& like) {
  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config), "reading the UCX_ variables");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucp_config_release);
  // Without this, handling peer failures silently rules out shared memory.
  prefer(config, "MM_ERROR_HANDLING", "y");
  prefer(config, "CM_REUSEADDR", "y");
  constexpr bool kRecent = UCP_API_VERSION >= UCP_VERSION(1, 18);
  if constexpr (kRecent) {  // Older ones warn that they are unknown.
    prefer(config, "RNDV_PIPELINE_ERROR_HANDLING", "y");
    // The most that a peer with default settings can receive; more would crash it.
    prefer(config, "TCP_TX_SEG_SIZE", "64k");
  }
  if (like.is_v6() && !kRecent) {
    reject("{} is IPv6, which needs UCX 1.18 or later (this is {}); use an IPv4 address",
           like.text(), ucp_get_version_string());
  }
  if (like.is_v6()) prefer(config, "TCP_AF_PRIO", "inet6");

  ucp_params_t parameters{};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
  parameters.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  check(ucp_init(&parameters, config, &context), "starting (check UCX_TLS and UCX_NET_DEVICES)");
  context_.reset(context, ucp_cleanup);
}

void Context::require_support_for(MemoryKind kind) const {
  if (kind != MemoryKind::device) return;
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  check(ucp_context_query(get(), &attributes), "asking for its memory types");
  if ((attributes.memory_types >> UCS_MEMORY_TYPE_CUDA & 1U) == 0) {
    reject(
        "UCX {} cannot move device memory: it was built without CUDA, or UCX_TLS leaves out "
        "cuda_copy. Use a UCX with CUDA, or pinned memory",
        ucp_get_version_string());
  }
}

std::shared_ptr<std::byte> Context::allocate_shared(std::size_t bytes) const {
  ucp_mem_map_params_t parameters{};
  parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
  parameters.length = bytes;
  parameters.flags = UCP_MEM_MAP_ALLOCATE;
  auto handle = map(get(), parameters);
  ucp_mem_attr_t attributes{};
  attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
  check(ucp_mem_query(handle.get(), &attributes), "allocating shared memory");
  return {handle, static_cast<std::byte*>(attributes.address)};
}

Registration::Registration(const Context& context, const Buffer& buffer)
    : type_(buffer.kind() == MemoryKind::device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST) {
  ucp_mem_map_params_t parameters{};
  parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                          UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  parameters.address = buffer.data();
  parameters.length = buffer.size();
  parameters.memory_type = type_;
  handle_ = map(context.get(), parameters);
}

void Registration::describe(ucp_request_param_t& request) const {
  request.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH;
  request.memory_type = type_;
  request.memh = handle_.get();
}

Worker::Worker(const Context& context) {
  ucp_worker_params_t parameters{};
  parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context.get(), &parameters, &worker), "creating a worker");
  worker_.reset(worker);
  check(ucp_worker_get_efd(worker, &fd_), "preparing a worker to sleep");
}

bool Worker::progress() {
  constexpr int kMostRounds = 256;  // So that one busy peer does not starve the others.
  int rounds = 0;
  while (rounds < kMostRounds && ucp_worker_progress(get()) != 0) ++rounds;
  return rounds > 0;
}

void sleep_on(Doorbell& doorbell, const std::vector<Worker*>& workers, Duration timeout) {
  std::vector<int> armed;
  for (Worker* worker : workers) {
    if (worker->arm()) {
      armed.push_back(worker->fd());
    } else if (worker->progress()) {
      return;
    } else {
      // Arming fails for as long as a peer's queue is full, so poll gently rather than spin.
      timeout = std::min<Duration>(timeout, 50us);
    }
  }
  doorbell.wait(timeout, armed);
}

Listener::Listener(const Context& context, const Address& address) : worker_(context) {
  ucp_listener_params_t parameters{};
  parameters.field_mask =
      UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  parameters.sockaddr = {address.data(), address.size()};
  parameters.conn_handler = {[](ucp_conn_request_h request, void* self) {
                               static_cast<Listener*>(self)->requests_.push_back(request);
                             },
                             this};
  if (const ucs_status_t status = ucp_listener_create(worker_.get(), &parameters, &listener_);
      status != UCS_OK) {
    reject("cannot listen on {}: {}", address.text(),
           status == UCS_ERR_BUSY
               ? "the port is in use; stop what has it (`ss -tlpn`), or change output.listen"
               : fmt::format("{}; output.listen needs an address of this machine (`ip address`)",
                             ucs_status_string(status)));
  }
  ucp_listener_attr_t attributes{};
  attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  address_ =
      ucp_listener_query(listener_, &attributes) == UCS_OK ? Address(attributes.sockaddr) : address;
}

Listener::~Listener() {
  for (ucp_conn_request_h request : requests_) reject_request(request);
  ucp_listener_destroy(listener_);
}

std::vector<ucp_conn_request_h> Listener::take_requests() {
  worker_.progress();
  return std::exchange(requests_, {});
}

}  // namespace headrace::ucx
