#include "headrace/subscriber.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/task.hpp"
#include "core/units.hpp"
#include "transport/relay_link.hpp"

namespace headrace {
namespace {

constexpr Duration kFirstRetry = 20ms;
constexpr Duration kLongestRetry = 250ms;
constexpr Duration kGoodbyeDeadline = 2s;
constexpr std::size_t kMostCapacity = std::size_t{1} << 28U;

SubscriberOptions resolved(SubscriberOptions options) {
  protocol::check_group_name(options.group);
  if (options.capacity > kMostCapacity)
    reject("a capacity may be {} frames at most", kMostCapacity);
  if (options.memory == MemoryKind::automatic) {
    options.memory = gpu::best_memory(gpu::open_if_usable(options.gpu));
  } else if (options.memory != MemoryKind::host) {
    gpu::open(options.gpu);
  }
  if (!options.log) options.log = log::line;
  return options;
}

/// Adds up the frames lost since the first one, over any number of connections.
class GapCounter {
 public:
  void connected_to(std::uint64_t relay) {
    if (relay == std::exchange(relay_, relay)) return;
    earlier_ = gaps();
    first_.reset();
    latest_ = 0;
    // Whatever a new relay lost before this consumer found it is a gap too.
    if (begun_) first_ = 0;
  }
  void saw(std::uint64_t lost_before_first, std::uint64_t lost_before_last) {
    if (!first_) first_ = lost_before_first;
    begun_ = true;
    latest_ = lost_before_last;
  }
  void ended(std::uint64_t lost) { latest_ = lost; }
  [[nodiscard]] std::uint64_t gaps() const { return earlier_ + (first_ ? latest_ - *first_ : 0); }

 private:
  std::uint64_t relay_ = 0;
  bool begun_ = false;
  std::uint64_t earlier_ = 0;
  std::optional<std::uint64_t> first_;
  std::uint64_t latest_ = 0;
};

}  // namespace

class Subscriber::Client {
 public:
  Client(std::string_view address, SubscriberOptions options)
      : address_(Address::parse(address).as_destination()),
        options_(resolved(std::move(options))),
        context_(address_) {
    if (address_.port() == 0)
      reject("'{}' needs the port that the relay printed after `listening`", address);
    context_.require_support_for(options_.memory);
    task_ = std::make_unique<Task>("hr-subscribe", [this] { run(); });
  }

  ~Client() {
    closing_ = true;
    doorbell_->ring();
  }

  std::optional<Batch> next(Duration timeout) {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, timeout, [&] { return !ready_.empty() || over_; });
    if (ready_.empty()) {
      if (error_) std::rethrow_exception(error_);
      return std::nullopt;
    }
    Batch batch(std::move(ready_.front()));
    ready_.pop_front();
    report_.frames += batch.size();
    report_.bytes += batch.size_bytes();
    return batch;
  }

  bool ended() const {
    const std::scoped_lock lock(mutex_);
    return over_ && ready_.empty() && !error_;
  }
  std::optional<StreamInfo> stream() const {
    const std::scoped_lock lock(mutex_);
    return stream_;
  }
  SubscriberReport report() const {
    const std::scoped_lock lock(mutex_);
    return report_;
  }

 private:
  void run() {
    try {
      if (options_.memory != MemoryKind::host) gpu::use(options_.gpu);
      while (!closing_) {
        RelayLink link(context_, options_, doorbell_);
        if (!reach(link) || receive(link)) break;
        if (!link.path()) doorbell_->wait(kLongestRetry);
        // Each connection has a buffer of its own, so let the last one's empty first.
        while (!closing_ && has_ready()) doorbell_->wait(kFirstRetry);
      }
    } catch (...) {
      share([&] {
        error_ = std::current_exception();
        over_ = true;
      });
    }
  }

  /// Tries until the relay has answered and the path is known. False if closed first.
  bool reach(RelayLink& link) {
    const Time began = now();
    bool told = false;
    for (Duration retry = kFirstRetry; !closing_; retry = std::min(2 * retry, kLongestRetry)) {
      link.connect(address_);
      while (!closing_ && !link.path() && !link.channel().failure()) step(link);
      if (link.channel().ever_heard()) return true;
      if (!closing_ && now() - began > 1s && !std::exchange(told, true)) {
        options_.log(
            fmt::format("waiting for a relay at {} ({}). If one is up, check its "
                        "output.listen, and that both ends have the same UCX version",
                        address_.text(), link.channel().failure().value_or("")));
      }
      doorbell_->wait(retry);
    }
    return false;
  }

  /// Returns whether the subscriber is done, rather than cut off.
  bool receive(RelayLink& link) {
    announce(link);
    bool ended = false;
    while (!closing_) {
      const bool cut_off = link.channel().failure().has_value();
      hand_over(link);
      if (const auto end = link.end(); end && !std::exchange(ended, true)) {
        gaps_.ended(end->lost);
        share([&] { over_ = true; });
      }
      if (cut_off || (ended && link.all_given_back())) break;
      step(link);
    }
    if (const auto& failure = link.channel().failure(); failure && !ended) {
      options_.log(
          fmt::format("lost the relay at {} ({}); reconnecting", address_.text(), *failure));
      return false;
    }
    // The relay closes the connection when it has read the goodbye.
    for (const Time deadline = now() + kGoodbyeDeadline;
         !link.channel().failure() && now() < deadline; step(link)) {
      if (!link.awaits_gpu()) link.say_goodbye();
    }
    return true;
  }

  void announce(const RelayLink& link) {
    const auto& path = link.path();
    const auto& welcome = link.welcome();
    if (!path || !welcome) return;
    gaps_.connected_to(welcome->relay);
    bool again = false;
    share([&] {
      again = std::exchange(stream_, welcome->stream).has_value();
      report_.reconnects += again ? 1 : 0;
      report_.transport = path->transport;
      report_.zero_copy = path->zero_copy;
    });
    options_.log(fmt::format("connected{} to {} over {}, into {} memory", again ? " again" : "",
                             address_.text(), path->transport, name_of(options_.memory)));
    if (path->transport == "tcp" && address_.is_loopback()) {
      options_.log(
          "warning: TCP within one machine is several times slower than shared memory; "
          "use a recent UCX, check UCX_TLS at both ends, and let containers share IPC and PID "
          "namespaces");
    }
  }

  void hand_over(RelayLink& link) {
    std::vector<RelayLink::Arrival> arrivals = link.take_arrivals();
    if (arrivals.empty()) return;
    for (const auto& arrival : arrivals)
      gaps_.saw(arrival.lost_before_first, arrival.lost_before_last);
    share([&] {
      for (auto& arrival : arrivals) ready_.push_back(std::move(arrival.batch));
    });
  }

  void step(RelayLink& link) {
    if (link.progress(now())) return;
    const bool polling = link.awaits_gpu() || link.channel().bytes_in_flight() > 0;
    ucx::sleep_on(*doorbell_, {&link.channel().worker()},
                  polling ? Duration(100us) : Duration(100ms));
  }

  template <typename Change>
  void share(Change change) {
    {
      const std::scoped_lock lock(mutex_);
      change();
      report_.gaps = gaps_.gaps();
    }
    arrived_.notify_all();
  }

  bool has_ready() const {
    const std::scoped_lock lock(mutex_);
    return !ready_.empty();
  }

  Address address_;
  SubscriberOptions options_;
  ucx::Context context_;
  std::shared_ptr<Doorbell> doorbell_ = std::make_shared<Doorbell>();
  std::atomic<bool> closing_{false};

  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  // Not yet Batches: one that is never handed out must not be confirmed to the relay.
  std::deque<std::unique_ptr<Batch::State>> ready_;
  std::optional<StreamInfo> stream_;
  SubscriberReport report_;
  std::exception_ptr error_;
  bool over_ = false;

  // The thread's own.
  GapCounter gaps_;
  std::unique_ptr<Task> task_;
};

Subscriber::Subscriber(std::string_view address, SubscriberOptions options)
    : client_(std::make_unique<Client>(address, std::move(options))) {}
Subscriber::Subscriber(Subscriber&& other) noexcept = default;
Subscriber& Subscriber::operator=(Subscriber&& other) noexcept = default;
Subscriber::~Subscriber() = default;

std::optional<Batch> Subscriber::next() {
  while (!ended()) {
    if (auto batch = next(1h)) return batch;
  }
  return std::nullopt;
}

std::optional<Batch> Subscriber::next(std::chrono::nanoseconds timeout) {
  constexpr Duration kCentury = 100 * 365 * 24h;  // More would overflow the clock.
  return client_->next(std::min(timeout, kCentury));
}

bool Subscriber::ended() const { return client_->ended(); }
std::optional<StreamInfo> Subscriber::stream() const { return client_->stream(); }
SubscriberReport Subscriber::report() const { return client_->report(); }

}  // namespace headrace
