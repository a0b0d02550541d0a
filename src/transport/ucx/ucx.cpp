#include "transport/ucx/ucx.hpp"

#include <fmt/ranges.h>
#include <ucs/sys/string.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <sstream>
#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/spinner.hpp"
#include "core/units.hpp"
#include "machine/network.hpp"
#include "transport/ucx/async_thread.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/links.hpp"

namespace headrace::ucx {
namespace {

constexpr bool kRecent = UCP_API_VERSION >= UCP_VERSION(1, 18);
// A peer with UCX's defaults can receive TCP segments up to kSafeSegment. Segments longer than
// kFastSegment are no faster.
constexpr std::size_t kSafeSegment = 64 * kKiB;
constexpr std::size_t kFastSegment = 256 * kKiB;
constexpr std::size_t kLongestSegment = 16 * kMiB;
// The longest sleep on a worker that cannot end it.
constexpr Duration kPollPeriod = 50us;

std::optional<std::size_t> users_segment_bytes() {
  const auto variable = find_variable(own_variables(), {"UCX_TCP_TX_SEG_SIZE"});
  std::size_t bytes = 0;
  if (!variable || ucs_str_to_memunits(variable->value.c_str(), &bytes) != UCS_OK)
    return std::nullopt;
  return bytes;
}

/// Adds TCP to the user's list of connection managers. UCX 1.22 crashes on connecting if it could
/// open none of them, as with rdmacm on a machine without RDMA.
void keep_tcp_as_last_resort(ucp_config_t* config) {
  const auto chosen = find_variable(own_variables(), {"UCX_SOCKADDR_TLS_PRIORITY"});
  if (!chosen) return;
  const std::string list = "," + chosen->value + ",";
  if (list.find(",tcp,") != std::string::npos || list.find(",*,") != std::string::npos) return;
  ucp_config_modify(config, "SOCKADDR_TLS_PRIORITY", (chosen->value + ",tcp").c_str());
}

/// Returns the value for UCX's NET_DEVICES. Throws InputError for a device that UCX does not have.
std::string device_list(const Network& network) {
  const std::set<std::string> known = network_devices(network.v6);
  for (const std::string& device : network.devices) {
    if (!known.contains(device))
      reject("output.devices: UCX has no device '{}'; it has {}", device, fmt::join(known, ", "));
  }
  return fmt::format("{}{}", network.loopback ? "lo," : "", fmt::join(network.devices, ","));
}

ucp_mem_map_params_t parameters_for(Bytes memory, MemoryKind kind) {
  ucp_mem_map_params_t parameters{};
  parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
  parameters.address = const_cast<std::byte*>(memory.data());
  parameters.length = memory.size();
  // Otherwise UCX detects the type, which catches a device pointer that was passed as host memory.
  if (kind == MemoryKind::device) {
    parameters.field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    parameters.memory_type = UCS_MEMORY_TYPE_CUDA;
  }
  return parameters;
}

/// Returns the last word of each line that has `label`, in UCX's description of a context. UCX has
/// no functions that return these lists.
std::vector<std::string> listed_as(ucp_context_h context, std::string_view label) {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) fail("cannot list UCX's devices: {}", errno_text());
  ucp_context_print_info(context, stream);
  std::fclose(stream);
  const AtExit release([&] { std::free(text); });
  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = line.find_first_not_of("# ");
    if (start != std::string::npos && line.compare(start, label.size(), label) == 0)
      names.push_back(line.substr(line.rfind(' ') + 1));
  }
  return names;
}

/// Whether a resource such as srd/rdmap0s6:1 carries messages without raising events. UCP arms a
/// worker without such transports, and has no call that tells of them. See docs/design/efa.md.
bool lacks_events(const std::string& resource) {
  const std::size_t slash = resource.find('/');
  const std::string transport = resource.substr(0, slash);
  return transport == "srd" || transport.starts_with("ugni_") ||
         (transport == "ud_verbs" && is_efa(resource.substr(slash + 1)));
}

std::string registration_hint(const ucp_mem_map_params_t& parameters) {
  if (parameters.memory_type != UCS_MEMORY_TYPE_CUDA) return "is `ulimit -l` high enough?";
  return "device memory that a NIC reaches must fit the GPU's BAR1, which `nvidia-smi -q -d "
         "MEMORY` shows; lower output.pool or the consumer's capacity, or use `memory: pinned`";
}

}  // namespace

std::set<std::string> network_devices(bool v6) {
  std::set<std::string> devices;
  for (const std::string& resource : Context({v6}).resources()) {
    const std::size_t slash = resource.find('/');
    const std::string_view family = family_of(resource.substr(0, slash));
    if (family == "tcp" || family == "rdma") devices.insert(resource.substr(slash + 1));
  }
  return devices;
}

void check(ucs_status_t status, std::string_view doing) {
  if (status == UCS_OK) return;
  // UCX's status seldom shows that a limit is the cause, and its modules may take any amount.
  const std::string lack = lack_of({.descriptors = 4, .bytes = 16 * kMiB});
  fail("UCX failed while {}: {}{}{}", doing, ucs_status_string(status), lack.empty() ? "" : "; ",
       lack);
}

Network Network::of(const Address& address) {
  const std::size_t wanted = users_segment_bytes().value_or(kRecent ? kFastSegment : 0);
  return {.v6 = address.is_v6(),
          .loopback = address.is_loopback(),
          .segment_bytes = static_cast<std::uint32_t>(
              wanted > kSafeSegment ? std::min(wanted, kLongestSegment) : 0)};
}

Context::Context(const Network& network) : network_(network), links_(working_links()) {
  const auto thread = std::make_shared<const AsyncThread>();
  // Without these, UCX would silently leave out the transports that it fails to load.
  const Claim claim({.descriptors = 4, .bytes = 8 * kMiB});
  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config), "reading the UCX_ variables");
  const AtExit release([&] { ucp_config_release(config); });
  const auto prefer = [&, users = own_variables()](const std::string& name, const char* value) {
    if (!find_variable(users, {"UCX_" + name})) ucp_config_modify(config, name.c_str(), value);
  };
  if constexpr (kRecent) {  // Older versions warn that these settings are unknown.
    // Without this, handling peer failures silently rules out shared memory.
    prefer("MM_ERROR_HANDLING", "y");
    prefer("RNDV_PIPELINE_ERROR_HANDLING", "y");
  }
  keep_tcp_as_last_resort(config);
  if (network.segment_bytes > 0) {
    const std::string bytes =
        std::to_string(std::min<std::size_t>(network.segment_bytes, kLongestSegment));
    ucp_config_modify(config, "TCP_TX_SEG_SIZE", bytes.c_str());
    ucp_config_modify(config, "TCP_RX_SEG_SIZE", bytes.c_str());
  } else if (users_segment_bytes().value_or(kRecent ? kFastSegment : 0) > kSafeSegment) {
    ucp_config_modify(config, "TCP_TX_SEG_SIZE", std::to_string(kSafeSegment).c_str());
  }
  if (network.v6 && !kRecent) {
    reject("IPv6 needs UCX 1.18 or later (this is {}); use an IPv4 address",
           ucp_get_version_string());
  }
  if (network.v6) prefer("TCP_AF_PRIO", "inet6");
  // Otherwise each worker opens a port on every interface.
  if (network.loopback) prefer("NET_DEVICES", "lo");
  // UCX needs a free descriptor to start or stop polling an interface, and aborts without one.
  // Polling all of them always costs a system call for each, which is cheap if lo is the only one.
  if (network.loopback && network.devices.empty()) prefer("ADAPTIVE_PROGRESS", "n");
  if (!network.devices.empty())
    ucp_config_modify(config, "NET_DEVICES", device_list(network).c_str());
  if (network.other_user) ucp_config_modify(config, "SHM_DEVICES", "");
  for (const auto& [name, size] : network.queue_sizes)
    ucp_config_modify(config, name.c_str(), size.c_str());
  if (network.rails > 0)
    ucp_config_modify(config, "MAX_RNDV_RAILS", std::to_string(network.rails).c_str());

  ucp_params_t parameters{};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  parameters.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  if (network.put) parameters.features |= UCP_FEATURE_RMA;
  parameters.mt_workers_shared = 1;
  ucp_context_h context = nullptr;
  // A wheel may run with an older UCX than it was built with. Headrace needs nothing that 1.18
  // lacks, so it asks for the older of the two versions.
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  ucp_get_version(&major, &minor, &patch);
  check(ucp_init_version(UCP_API_MAJOR, std::min<unsigned>(minor, UCP_API_MINOR), &parameters,
                         config, &context),
        "starting (check UCX_TLS and UCX_NET_DEVICES)");
  context_.reset(context, [thread](ucp_context_h unused) { ucp_cleanup(unused); });
  if (links_ != working_links()) links_.clear();
  raises_events_ = std::ranges::none_of(resources(), lacks_events);
}

std::vector<std::string> Context::resources() const { return listed_as(get(), "resource "); }

std::vector<std::string> Context::memory_domains() const { return listed_as(get(), "md "); }

bool Context::supports(MemoryKind kind) const {
  if (kind != MemoryKind::device) return true;
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  check(ucp_context_query(get(), &attributes), "asking for its memory types");
  return (attributes.memory_types >> UCS_MEMORY_TYPE_CUDA & 1U) != 0;
}

void Context::require_support_for(MemoryKind kind) const {
  if (!supports(kind)) {
    reject(
        "UCX {} cannot move device memory: it was built without CUDA, or UCX_TLS leaves out "
        "cuda_copy. Use a UCX with CUDA, or pinned memory",
        ucp_get_version_string());
  }
}

Registration::Registration(const Context& context, Bytes memory, MemoryKind kind)
    : Registration(context, parameters_for(memory, kind)) {}

Registration Registration::allocate(const Context& context, std::size_t bytes) {
  ucp_mem_map_params_t parameters{};
  parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
  parameters.length = bytes;
  parameters.flags = UCP_MEM_MAP_ALLOCATE;
  return {context, parameters};
}

Registration::Registration(const Context& context, const ucp_mem_map_params_t& parameters)
    : context_(context.get()),
      data_(static_cast<std::byte*>(parameters.address)),
      size_(parameters.length) {
  ucp_mem_h handle = nullptr;
  if (const ucs_status_t status = ucp_mem_map(context.get(), &parameters, &handle);
      status != UCS_OK) {
    check(status,
          fmt::format("registering {} ({})", format_size(size_), registration_hint(parameters)));
  }
  handle_.reset(handle, [context](ucp_mem_h mapped) { ucp_mem_unmap(context.get(), mapped); });
  ucp_mem_attr_t attributes{};
  attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE;
  check(ucp_mem_query(handle, &attributes), "asking about registered memory");
  type_ = attributes.mem_type;
  if (data_ == nullptr) data_ = static_cast<std::byte*>(attributes.address);
}

bool Registration::covers(Bytes bytes) const {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(data_);
  return offset <= size_ && bytes.size() <= size_ - offset;
}

void Registration::describe(ucp_request_param_t& request, ucp_context_h context) const {
  request.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  request.memory_type = type_;
  if (context != context_) return;
  request.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  request.memh = handle_.get();
}

std::string Registration::remote_key(const Context& context) const {
  void* packed = nullptr;
  std::size_t size = 0;
  check(ucp_rkey_pack(context.get(), handle_.get(), &packed, &size), "packing a memory key");
  const AtExit release([&] { ucp_rkey_buffer_release(packed); });
  return {static_cast<const char*>(packed), size};
}

Worker::Worker(const Context& context)
    : context_(context.get()), raises_events_(context.raises_events()) {
  ucp_worker_params_t parameters{};
  parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context.get(), &parameters, &worker),
        "creating a worker (has an interface gone down?)");
  worker_.reset(worker, [context](ucp_worker_h unused) { ucp_worker_destroy(unused); });
  check(ucp_worker_get_efd(worker, &fd_), "preparing a worker to sleep");
}

std::string Worker::address() const {
  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
  check(ucp_worker_query(get(), &attributes), "asking for a worker's address");
  const AtExit release([&] { ucp_worker_release_address(get(), attributes.address); });
  return {reinterpret_cast<const char*>(attributes.address), attributes.address_length};
}

bool Worker::progress() {
  constexpr int kMaxRounds = 256;  // The limit keeps one busy peer from starving the others.
  int rounds = 0;
  while (rounds < kMaxRounds && ucp_worker_progress(get()) != 0) ++rounds;
  return std::exchange(unreported_progress_, false) || rounds > 0;
}

void sleep_on(Doorbell& doorbell, const std::vector<Worker*>& workers, Duration timeout,
              std::vector<int> readable) {
  thread_local Spinner spinner;
  const auto has_work = [&] {
    return doorbell.notified() || std::ranges::any_of(workers, &Worker::progress_while_waiting);
  };
  // A thread that polls never arms a worker, since the peer would pay for waking it.
  if (spinner.until(has_work, deadline_after(timeout)) || thread_polls()) {
    if (doorbell.notified()) doorbell.wait({});
    return;
  }
  for (Worker* worker : workers) {
    if (worker->raises_events() && worker->arm()) {
      readable.push_back(worker->fd());
    } else if (worker->progress_while_waiting()) {
      return;
    } else {
      // The worker has no events, or arming fails for as long as a peer's queue is full. Either way
      // it is polled gently, rather than spun on.
      timeout = std::min(timeout, kPollPeriod);
    }
  }
  doorbell.wait(timeout, readable);
}

Listener::Listener(const Worker& worker, const Address& local, const Address& peer) : peer_(peer) {
  const Address any_port = local.with_port(0);
  ucp_listener_params_t parameters{};
  parameters.field_mask =
      UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  parameters.sockaddr = {any_port.data(), any_port.size()};
  parameters.conn_handler = {[](ucp_conn_request_h request, void* self) {
                               static_cast<Listener*>(self)->requests_.push_back(request);
                             },
                             this};
  check(ucp_listener_create(worker.get(), &parameters, &listener_), "listening on " + local.host());
  ucp_listener_attr_t attributes{};
  attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
  if (ucp_listener_query(listener_, &attributes) == UCS_OK) {
    port_ = Address(attributes.sockaddr).port();
  }
}

Listener::~Listener() {
  for (ucp_conn_request_h request : requests_) ucp_listener_reject(listener_, request);
  ucp_listener_destroy(listener_);
}

ucp_conn_request_h Listener::take_request() {
  ucp_conn_request_h chosen = nullptr;
  for (ucp_conn_request_h request : std::exchange(requests_, {})) {
    ucp_conn_request_attr_t attributes{};
    attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
    if (!taken_ && ucp_conn_request_query(request, &attributes) == UCS_OK &&
        Address(attributes.client_address).same_host(peer_)) {
      chosen = request;
      taken_ = true;
    } else {
      ucp_listener_reject(listener_, request);
    }
  }
  return chosen;
}

}  // namespace headrace::ucx
