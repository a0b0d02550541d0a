#include "tools/bench/plain_ucx.hpp"

#include <fmt/ranges.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/thread.hpp"
#include "memory/buffer.hpp"
#include "pattern/stamps.hpp"
#include "tools/bench/meters.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace::bench {
namespace {

constexpr Duration kLongestUcxWait = 20s;
constexpr Duration kTrialSpan = 50ms;
// A window of this many messages keeps both ends busy, and is small enough to stay in a cache.
constexpr std::uint64_t kSmallWindow = 4;

/// One end of a connection, with UCX's defaults. It does not handle the peer's failure, as that
/// would rule out UCX's fastest protocols.
class PlainEnd {
 public:
  struct Offered {
    StampedFrames frames;
    void* descriptor;
  };

  PlainEnd() {
    ucp_config_t* config = nullptr;
    ucx::check(ucp_config_read(nullptr, nullptr, &config), "reading the UCX_ variables");
    const AtExit release([&] { ucp_config_release(config); });
    ucp_config_modify(config, "NET_DEVICES", "lo");
    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
    ucp_context_h context = nullptr;
    ucx::check(ucp_init(&features, config, &context), "starting");
    context_.reset(context, ucp_cleanup);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    ucx::check(ucp_worker_create(context, &defaults, &worker), "creating a worker");
    worker_.reset(worker, ucp_worker_destroy);
    const ucp_am_handler_param_t handler{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                       UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                       UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                         .cb = on_message,
                                         .arg = this};
    ucx::check(ucp_worker_set_am_recv_handler(worker, &handler), "setting a handler");
  }
  PlainEnd(PlainEnd&&) = delete;

  [[nodiscard]] std::string address() const {
    ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucx::check(ucp_worker_query(worker_.get(), &attributes), "asking for a worker's address");
    const AtExit release([&] { ucp_worker_release_address(worker_.get(), attributes.address); });
    const std::span bytes(reinterpret_cast<const std::uint8_t*>(attributes.address),
                          attributes.address_length);
    return fmt::format("{:02x}", fmt::join(bytes, ""));
  }

  /// Connects, and sends an empty message from which the peer takes its endpoint.
  void connect(const std::string& address) {
    std::vector<std::uint8_t> bytes(address.size() / 2);
    for (std::size_t i = 0; i < bytes.size(); ++i)
      std::from_chars(&address[2 * i], &address[2 * i] + 2, bytes[i], 16);
    const ucp_ep_params_t parameters{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = reinterpret_cast<const ucp_address_t*>(bytes.data())};
    ucx::check(ucp_ep_create(worker_.get(), &parameters, &peer_), "connecting");
    const ucp_request_param_t request{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                      .flags = UCP_AM_SEND_FLAG_REPLY};
    complete(ucp_am_send_nbx(peer_, 0, nullptr, 0, nullptr, 0, &request));
  }
  [[nodiscard]] bool connected() const { return peer_ != nullptr; }

  /// Makes the buffer that messages are sent from or received into. If it is `shared`, UCX
  /// allocates it, and the peer can map it. Otherwise the peer reads it through the kernel (cma).
  std::byte* make_buffer(std::size_t bytes, bool shared) {
    if (!shared) private_ = Buffer(MemoryKind::host, bytes);
    const ucp_mem_map_params_t parameters{.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                        UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                        UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                          .address = private_.data(),
                                          .length = bytes,
                                          .flags = shared ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0U};
    ucp_mem_h memory = nullptr;
    ucx::check(ucp_mem_map(context_.get(), &parameters, &memory), "registering memory");
    memory_.reset(memory, [this](ucp_mem_h mapped) { ucp_mem_unmap(context_.get(), mapped); });
    ucp_mem_attr_t attributes{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucx::check(ucp_mem_query(memory, &attributes), "asking about registered memory");
    return static_cast<std::byte*>(std::memset(attributes.address, 0, bytes));
  }

  /// `frames` is the header, and must live until the request is complete. No frames mean the end.
  ucs_status_ptr_t send(const StampedFrames& frames, const std::byte* data) {
    const ucp_request_param_t request{
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMH,
        .flags = frames.count > 0 ? unsigned{UCP_AM_SEND_FLAG_RNDV} : 0U,
        .memh = memory_.get()};
    return ucp_am_send_nbx(peer_, 0, &frames, sizeof frames, data, bytes_of(frames), &request);
  }

  Offered next() {
    progress_until([&] { return !offered_.empty(); });
    const Offered first = offered_.front();
    offered_.pop_front();
    return first;
  }

  void receive(const Offered& offered, std::byte* data) {
    const ucp_request_param_t request{.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                      .memh = memory_.get()};
    complete(ucp_am_recv_data_nbx(worker_.get(), offered.descriptor, data, bytes_of(offered.frames),
                                  &request));
  }

  void complete(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return ucx::check(UCS_PTR_STATUS(request), "moving a message");
    const AtExit release([&] { ucp_request_free(request); });
    progress_until([&] { return ucp_request_check_status(request) != UCS_INPROGRESS; });
    ucx::check(ucp_request_check_status(request), "moving a message");
  }

  template <typename Done>
  void progress_until(Done done) {
    for (const Time deadline = now() + kLongestUcxWait; !done(); ucp_worker_progress(worker_.get()))
      if (now() > deadline) fail("the baseline's other process does not answer");
  }

  static std::size_t bytes_of(const StampedFrames& frames) {
    return std::size_t{frames.count} * frames.words * 8;
  }

 private:
  static ucs_status_t on_message(void* argument, const void* header, std::size_t header_bytes,
                                 void* data, std::size_t, const ucp_am_recv_param_t* parameters) {
    auto& self = *static_cast<PlainEnd*>(argument);
    if (header_bytes != sizeof(StampedFrames)) {
      self.peer_ = parameters->reply_ep;
      return UCS_OK;
    }
    Offered& offered = self.offered_.emplace_back(Offered{{}, data});
    std::memcpy(&offered.frames, header, header_bytes);
    return offered.frames.count > 0 ? UCS_INPROGRESS : UCS_OK;
  }

  std::deque<Offered> offered_;
  Buffer private_;
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_mem> memory_;
  std::shared_ptr<ucp_worker> worker_;
  ucp_ep_h peer_ = nullptr;
};

struct PlainSetup {
  std::uint64_t window;  ///< In messages, for each thread.
  bool shared;
};

/// Streams to a receiving process of its own, and returns the rate of each repeat.
std::vector<double> send_with_plain_ucx(StampedFrames frames, PlainSetup setup, Duration span,
                                        const Options& options) {
  struct InFlight {
    StampedFrames frames{};
    ucs_status_ptr_t request = nullptr;
  };
  std::vector<InFlight> ring(setup.window);
  PlainEnd end;
  const std::size_t bytes = PlainEnd::bytes_of(frames);
  std::byte* const buffer = end.make_buffer(setup.window * bytes, setup.shared);
  Child receiver(own_program(),
                 {"bench", "--plain-ucx", end.address(), options.quick ? "--quick" : "--json"},
                 {"UCX_MODULES=^cuda"});  // Starting CUDA would take a second.
  std::string last_line;
  const auto note = [&](const std::string& line) { last_line = line; };
  const auto has_ended = [&] {
    receiver.read(note);
    if (receiver.status().value_or(0) != 0) fail("the baseline's receiver failed: {}", last_line);
    return receiver.status().has_value();
  };
  end.progress_until([&] { return has_ended() || end.connected(); });

  const Time stop = now() + RateMeter::length(options.repeats(), span);
  for (std::size_t at = 0; now() < stop; at = (at + 1) % ring.size()) {
    end.complete(ring[at].request);
    write_stamps(frames, buffer + at * bytes);
    ring[at].frames = frames;
    ring[at].request = end.send(ring[at].frames, buffer + at * bytes);
    frames.first_id += frames.count;
  }
  for (const InFlight& message : ring) end.complete(message.request);
  frames.count = 0;
  end.complete(end.send(frames, buffer));
  end.progress_until(has_ended);
  receiver.wait(kLongestUcxWait, note);
  return nlohmann::json::parse(receiver.output());
}

Measurement measure_setup(const PlainUcx& test, PlainSetup setup, Duration span,
                          const Options& options) {
  const StampedFrames frames{0, test.frames_per_message,
                             static_cast<std::uint32_t>(test.frame_bytes / 8)};
  std::vector<std::vector<double>> pairs(test.threads);
  std::deque<NamedThread> threads;
  for (std::vector<double>& runs : pairs) {
    threads.emplace_back("hr-bare",
                         [&] { runs = send_with_plain_ucx(frames, setup, span, options); });
  }
  for (NamedThread& thread : threads) thread.join();
  Measurement all{fmt::format("plain UCX from {} of {} memory",
                              format_size(test.threads * setup.window * PlainEnd::bytes_of(frames)),
                              setup.shared ? "shared" : "private"),
                  std::vector<double>(options.repeats())};
  for (const std::vector<double>& runs : pairs) {
    for (std::size_t repeat = 0; repeat < runs.size(); ++repeat)
      all.runs.at(repeat) += runs[repeat];
  }
  return all;
}

}  // namespace

Measurement PlainUcx::run(const Options& options) const {
  const std::uint64_t window = window_bytes / threads / (frames_per_message * frame_bytes);
  PlainSetup best{window, true};
  double fastest = 0;
  for (const PlainSetup setup :
       {best, {window, false}, {kSmallWindow, true}, {kSmallWindow, false}}) {
    const double rate = measure_setup(*this, setup, kTrialSpan, options).median();
    if (rate > fastest) best = setup;
    fastest = std::max(fastest, rate);
  }
  return measure_setup(*this, best, options.span(), options);
}

std::string receive_with_plain_ucx(const std::string& sender, int repeats) {
  PlainEnd end;
  end.connect(sender);
  RateMeter rate;
  // Every message goes into the same buffer, which therefore stays in this core's cache.
  std::byte* buffer = nullptr;
  bool wrong = false;
  std::uint64_t next_id = 0;
  for (auto offered = end.next(); offered.frames.count > 0; offered = end.next()) {
    const std::size_t bytes = PlainEnd::bytes_of(offered.frames);
    if (buffer == nullptr) buffer = end.make_buffer(bytes, false);
    end.receive(offered, buffer);
    rate.add(bytes, now());
    wrong |= offered.frames.first_id != next_id || !has_stamps(offered.frames, buffer);
    next_id += offered.frames.count;
  }
  if (wrong) fail("the baseline's messages arrived with wrong bytes");
  return nlohmann::json(rate.runs(repeats)).dump();
}

}  // namespace headrace::bench
