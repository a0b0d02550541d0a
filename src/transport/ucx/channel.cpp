#include "transport/ucx/channel.hpp"

#include <fcntl.h>

#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/liveness_socket.hpp"
#include "memory/gpu.hpp"
#include "transport/ucx/links.hpp"
#include "transport/ucx/pool_contexts.hpp"

namespace headrace {
namespace {

constexpr unsigned kMessageId = 1;
constexpr unsigned kBulkId = 2;
constexpr Duration kCloseDeadline = 1s;

bool is_rendezvous(const ucp_am_recv_param_t* received) {
  return (received->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
}

void set_handler(ucp_worker_h worker, unsigned id, void* self, ucp_am_recv_callback_t callback) {
  ucp_am_handler_param_t handler{};
  handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                       UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  handler.id = id;
  handler.flags = UCP_AM_FLAG_WHOLE_MSG;
  handler.cb = callback;
  handler.arg = self;
  ucx::check(ucp_worker_set_am_recv_handler(worker, &handler), "setting a message handler");
}

/// A worker opens at most two descriptors for each transport and device, and a few of its own.
Headroom room_for_channel(const ucx::Context& context) {
  return {Channel::kConnecting.descriptors + 2 * context.resources().size() + 4,
          Channel::kConnecting.bytes * 3 / 2};
}

Piece whole_transfer(std::uint64_t number, Bytes bytes, const ucx::Registration& memory) {
  return {{number, 0, bytes.size()},
          const_cast<std::byte*>(bytes.data()),
          memory.is_host() ? std::nullopt : std::optional(gpu::current())};
}

std::string protocol_of(void* request) {
  std::array<char, 1024> text{};
  ucp_request_attr_t attributes{};
  attributes.field_mask =
      UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
  attributes.debug_string = text.data();
  attributes.debug_string_size = text.size();
  ucp_request_query(request, &attributes);
  return text.data();
}

}  // namespace

Channel::Channel(const ucx::Context& context, Side side)
    : side_(side),
      claim_(room_for_channel(context)),
      worker_(context),
      spare_(fcntl(worker_.fd(), F_DUPFD_CLOEXEC, 0)) {
  claim_.reduce_to(kConnecting);
  set_handler(worker_.get(), kMessageId, this,
              [](void* self, const void*, std::size_t header_size, void* data, std::size_t size,
                 const ucp_am_recv_param_t* received) {
                return static_cast<Channel*>(self)->on_message(
                    header_size, {static_cast<const std::byte*>(data), size},
                    is_rendezvous(received));
              });
  set_handler(worker_.get(), kBulkId, this,
              [](void* self, const void* header, std::size_t header_size, void* data,
                 std::size_t size, const ucp_am_recv_param_t* received) {
                return static_cast<Channel*>(self)->on_offer(
                    {static_cast<const std::byte*>(header), header_size}, data, size,
                    is_rendezvous(received));
              });
}

Channel::Channel(std::shared_ptr<const PoolContext> pool) : Channel(pool->context, Side::relay) {
  pool_ = std::move(pool);
}

Channel::~Channel() { close(); }

void Channel::connect(const Address& address) {
  const Address target = ucx::on_an_interface(address);
  ucp_ep_params_t parameters{};
  parameters.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
  parameters.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
  parameters.sockaddr = {target.data(), target.size()};
  open(parameters);
}

void Channel::connect_to_worker(const std::string& address) {
  ucp_ep_params_t parameters{};
  parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
  open(parameters);
}

std::uint16_t Channel::await(const Address& local, const Address& peer) {
  if (pool_) ucx::require_served(pool_->capabilities.resources, local);
  return listener_.emplace(worker_, ucx::on_an_interface(local), ucx::on_an_interface(peer)).port();
}

void Channel::open(ucp_ep_params_t parameters) {
  // A consumer's channel may have waited long for its relay, while its program opened other files.
  if (side_ == Side::consumer) {
    if (std::string lack = lack_of(kConnecting); !lack.empty()) return fail(std::move(lack));
  }
  parameters.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  parameters.err_handler = {[](void* self, ucp_ep_h, ucs_status_t status) {
                              static_cast<Channel*>(self)->fail(ucs_status_string(status));
                            },
                            this};
  if (const ucs_status_t status = ucp_ep_create(worker_.get(), &parameters, &endpoint_);
      status != UCS_OK) {
    endpoint_ = nullptr;
    fail(ucs_status_string(status));
  }
  last_heard_ = now();
}

void Channel::close() {
  data_connections_.close();
  spare_ = {};
  if (endpoint_ == nullptr) return;
  fail("closed");
  // A graceful close would hang on a stopped peer. The protocol's own Goodbye does that job.
  ucp_request_param_t parameters{};
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
  track(ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &parameters), {});
  for (const auto& [number, offer] : std::exchange(offers_, {})) {
    if (offer.descriptor != nullptr) ucp_am_data_release(worker_.get(), offer.descriptor);
  }
  for (const Time deadline = now() + kCloseDeadline; !requests_.empty() && now() < deadline;) {
    worker_.progress();
    reap();
  }
  for (const Request& request : std::exchange(requests_, {})) ucp_request_free(request.handle);
}

void Channel::fail(std::string reason) {
  if (!failure_) failure_ = std::move(reason);
}

ucs_status_t Channel::on_message(std::size_t header_bytes, Bytes bytes, bool rendezvous) {
  heard_ = true;
  if (!std::exchange(ever_heard_, true)) claim_.reduce_to({});
  try {
    if (rendezvous) headrace::fail("a message came as a bulk transfer");
    if (header_bytes > 0) headrace::fail("a message came with a header of {} bytes", header_bytes);
    const std::size_t most = accepts_replies_ && protocol::is_reply(bytes)
                                 ? protocol::kLargestReplyMessage
                                 : protocol::kLargestConsumerMessage;
    if (side_ == Side::relay && bytes.size() > most)
      headrace::fail("a message has {} bytes, and {} is the most", bytes.size(), most);
    if (!violation_) messages_.push_back(protocol::decode(bytes));
  } catch (const std::exception& error) {  // An exception must not unwind through UCX.
    violation_ = error.what();
  }
  return UCS_OK;
}

ucs_status_t Channel::on_offer(Bytes header, void* descriptor, std::size_t bytes, bool rendezvous) {
  heard_ = true;
  const bool welcome = side_ == Side::consumer ||
                       (accepts_replies_ && offers_.size() < protocol::kMaxRepliesInFlight *
                                                                 protocol::kMaxTransfersInAReply);
  if (welcome && endpoint_ != nullptr && rendezvous && header.size() == sizeof(std::uint64_t) &&
      offers_.emplace(load<std::uint64_t>(header.data()), Offer{descriptor, bytes}).second) {
    return UCS_INPROGRESS;
  }
  violation_ = "a bulk transfer is malformed or unexpected";
  return UCS_OK;
}

void Channel::track(ucs_status_ptr_t outcome, Request request) {
  if (UCS_PTR_IS_ERR(outcome)) {
    fail(ucs_status_string(UCS_PTR_STATUS(outcome)));
  } else if (outcome != nullptr) {
    request.handle = outcome;
    bytes_in_flight_ += request.bulk_bytes;
    requests_.push_back(std::move(request));
  } else if (request.receives) {
    completed_.push_back(*request.receives);
  }
}

bool Channel::reap() {
  return 0 < std::erase_if(requests_, [&](const Request& request) {
           const ucs_status_t status = ucp_request_check_status(request.handle);
           if (status == UCS_INPROGRESS) return false;
           if (status != UCS_OK) {
             fail(ucs_status_string(status));
           } else if (request.bulk_bytes > 0) {
             // A transfer counts as a heartbeat, since heartbeats may be queued behind much data.
             heard_ = true;
             if (request.receives) completed_.push_back(*request.receives);
             if (request.probes) probes_.push_back(protocol_of(request.handle));
           }
           bytes_in_flight_ -= request.bulk_bytes;
           ucp_request_free(request.handle);
           return true;
         });
}

bool Channel::reap_data_connections() {
  // Only bytes that arrive show that the peer is alive, as the kernel takes them for a stopped one.
  heard_ |= data_connections_.take_heard();
  const std::vector<std::uint64_t> finished = data_connections_.take_finished();
  if (side_ == Side::consumer)
    completed_.insert(completed_.end(), finished.begin(), finished.end());
  return !finished.empty();
}

std::uint64_t Channel::bytes_in_flight() const {
  // A consumer asks only to learn whether it must poll, and data connections wake it themselves.
  return bytes_in_flight_ + (side_ == Side::relay ? data_connections_.bytes_in_flight() : 0);
}

bool Channel::progress(Time time, Duration longest_silence) {
  // These are checked before the worker runs, so that a dead peer's last messages are still read.
  const bool peer_gone =
      !peer_liveness_.empty() && watching_.due(time) && !LivenessSocket::is_alive(peer_liveness_);
  std::optional<std::string> data_failure = data_connections_.failure();
  bool worked = worker_.progress();
#if UCP_API_VERSION < UCP_VERSION(1, 18)
  // Older UCX interleaves its transfers, so none completes until all nearly have. Any progress on
  // them must therefore count as a heartbeat.
  heard_ |= worked && side_ == Side::consumer && bytes_in_flight_ > 0;
#endif
  worked |= reap();
  worked |= reap_data_connections();
  if (peer_gone) fail("the other end has gone");
  if (data_failure) fail(std::move(*data_failure));
  if (listener_) {
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    parameters.conn_request = listener_->take_request();
    if (parameters.conn_request != nullptr) open(parameters);
    if (ever_heard_) listener_.reset();
  }
  if (endpoint_ != nullptr) keep_alive(time, longest_silence);
  return worked;
}

void Channel::keep_alive(Time time, Duration longest_silence) {
  if (std::exchange(heard_, false)) last_heard_ = now();
  if (time - last_heard_ > longest_silence) {
    fail(fmt::format("nothing heard for {} s", longest_silence / 1s));
  }
  if (ever_heard_ && heartbeat_.due(time)) send(protocol::Heartbeat{});
}

void Channel::send_encoded(std::vector<std::byte> message) {
  if (failure_ || endpoint_ == nullptr) return;
  const auto bytes = std::make_shared<const std::vector<std::byte>>(std::move(message));
  ucp_request_param_t parameters{};
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  parameters.flags = UCP_AM_SEND_FLAG_EAGER;
  parameters.memory_type = UCS_MEMORY_TYPE_HOST;
  track(
      ucp_am_send_nbx(endpoint_, kMessageId, nullptr, 0, bytes->data(), bytes->size(), &parameters),
      {.owner = bytes});
}

std::vector<protocol::Message> Channel::take_messages() { return std::exchange(messages_, {}); }

void Channel::send_bulk(std::uint64_t number, Bytes bytes, const ucx::Registration& memory,
                        std::shared_ptr<const void> owner, bool probe) {
  if (failure_) return;
  if (side_ == Side::relay && data_connections_.carry(bytes.size()))
    return data_connections_.start(whole_transfer(number, bytes, memory), std::move(owner));
  // UCX may read the header until the request completes.
  const auto held = std::make_shared<const std::pair<std::uint64_t, std::shared_ptr<const void>>>(
      number, std::move(owner));
  ucp_request_param_t parameters{};
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = UCP_AM_SEND_FLAG_RNDV;
  memory.describe(parameters, worker_.context());
  track(ucp_am_send_nbx(endpoint_, kBulkId, &held->first, sizeof number, bytes.data(), bytes.size(),
                        &parameters),
        {.bulk_bytes = bytes.size(), .probes = probe, .owner = held});
}

std::shared_ptr<ucp_rkey> Channel::unpack(const std::string& remote_key) const {
  ucp_rkey_h key = nullptr;
  if (failure_ || ucp_ep_rkey_unpack(endpoint_, remote_key.data(), &key) != UCS_OK) return nullptr;
  // The key's own memory belongs to the worker.
  return {key, [worker = worker_](ucp_rkey_h unused) { ucp_rkey_destroy(unused); }};
}

void Channel::put(Bytes bytes, const ucx::Registration& memory, std::uint64_t address,
                  const std::shared_ptr<ucp_rkey>& key, bool probe) {
  if (failure_) return;
  ucp_request_param_t parameters{};
  // UCX can describe only a request that did not complete immediately.
  if (probe) parameters.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  memory.describe(parameters, worker_.context());
  track(ucp_put_nbx(endpoint_, bytes.data(), bytes.size(), address, key.get(), &parameters),
        {.bulk_bytes = bytes.size(), .probes = probe, .owner = key});
}

void Channel::flush() {
  const ucp_request_param_t parameters{};
  if (!failure_) track(ucp_ep_flush_nbx(endpoint_, &parameters), {.bulk_bytes = 1});
}

void Channel::expect_bulk(std::uint64_t number, std::size_t bytes) {
  if (data_connections_.carry(bytes)) offers_.emplace(number, Offer{nullptr, bytes});
}

std::optional<std::size_t> Channel::offered(std::uint64_t number) const {
  const auto offer = offers_.find(number);
  if (failure_ || offer == offers_.end()) return std::nullopt;
  return offer->second.bytes;
}

void Channel::receive_bulk(std::uint64_t number, std::byte* into, const ucx::Registration& memory,
                           std::shared_ptr<const void> owner) {
  const Offer offer = offers_.extract(number).mapped();
  if (offer.descriptor == nullptr) {
    return data_connections_.start(whole_transfer(number, {into, offer.bytes}, memory),
                                   std::move(owner));
  }
  ucp_request_param_t parameters{};
  memory.describe(parameters, worker_.context());
  track(ucp_am_recv_data_nbx(worker_.get(), offer.descriptor, into, offer.bytes, &parameters),
        {.receives = number, .bulk_bytes = offer.bytes, .owner = std::move(owner)});
}

void Channel::skip_bulk(std::uint64_t number) {
  const Offer offer = offers_.extract(number).mapped();
  if (offer.descriptor == nullptr)
    return data_connections_.start({{number, 0, offer.bytes}}, nullptr);
  ucp_am_data_release(worker_.get(), offer.descriptor);
  completed_.push_back(number);
}

std::vector<std::uint64_t> Channel::take_completed() { return std::exchange(completed_, {}); }

}  // namespace headrace
