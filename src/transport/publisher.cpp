#include "transport/publisher.hpp"

#include <algorithm>
#include <atomic>
#include <list>
#include <map>
#include <random>

#include "core/guarded.hpp"
#include "core/log.hpp"
#include "core/task.hpp"
#include "headrace/error.hpp"
#include "memory/gpu.hpp"
#include "transport/group.hpp"

namespace headrace {
namespace {

// With `drop`, frames wait this long for credit: enough for a hiccup, too short to become lag.
constexpr Duration kPatience = 100ms;
// After the deadline, consumers still get this long to hear of the end.
constexpr Duration kLastWords = 1s;

Buffer make_pool_buffer(const ucx::Context& context, const PublisherOptions& options) {
  context.require_support_for(options.memory);
  return {options.memory, options.pool_bytes,
          [&](std::size_t bytes) { return context.allocate_shared(bytes); }};
}

class UcxPublisher final : public Publisher {
 public:
  explicit UcxPublisher(const PublisherOptions& options)
      : options_(options),
        context_(options.listen),
        listener_(context_, options.listen),
        pool_(make_pool_buffer(context_, options)),
        registration_(context_, pool_.buffer()),
        offering_{{0, std::uint64_t{std::random_device()()} << 32U | std::random_device()(),
                   options.stream},
                  options.stream.frame_bytes(),
                  options.batch_frames,
                  pool_,
                  registration_},
        groups_{{kDefaultGroup, Group(0)}},
        task_("hr-publish", [this] { serve(); }) {}

  ~UcxPublisher() override {
    abandoned_ = true;
    doorbell_.ring();
  }

  void publish(SharedBatch batch) override {
    if (task_.done()) return;
    inbox_.with([&](Inbox& inbox) { inbox.batches.push_back(std::move(batch)); });
    doorbell_.ring();
  }
  void end(std::uint64_t lost) override {
    inbox_.with([&](Inbox& inbox) { inbox.end = lost; });
    doorbell_.ring();
  }
  void hurry(Time deadline) override {
    deadline_ = deadline;
    doorbell_.ring();
  }

  [[nodiscard]] bool done() const override { return task_.done(); }
  void join() override { task_.join(); }
  [[nodiscard]] GroupLedger ledger() const override { return ledger_.get(); }
  FramePool& pool() override { return pool_; }
  [[nodiscard]] Address address() const override { return listener_.address(); }
  [[nodiscard]] std::size_t consumers() const override { return consumers_; }

 private:
  struct Inbox {
    std::vector<SharedBatch> batches;
    std::optional<std::uint64_t> end;
  };

  void serve() {
    if (options_.gpu) gpu::use(*options_.gpu);
    Ticker listening(1ms);
    Ticker sharing(20ms);
    for (Time time = now(); !abandoned_ && !finished(time); time = now()) {
      if (listening.due(time)) accept();
      bool worked = tend_links(time);
      worked |= take_inbox(time);
      worked |= serve_groups(time);
      if (sharing.due(time)) share_ledger();
      if (!worked) {
        share_ledger();
        sleep();
        accept();
      }
    }
    while (!links_.empty()) remove(links_.begin());
    share_ledger();
  }

  void accept() {
    for (ucp_conn_request_h request : listener_.take_requests()) {
      try {
        links_.emplace_back(context_, request, offering_);
      } catch (const Error& error) {  // Out of descriptors, say. The other consumers go on.
        listener_.reject_request(request);
        log::warn("turned a consumer away: {}", error.what());
      }
    }
  }

  bool tend_links(Time time) {
    bool worked = false;
    for (auto link = links_.begin(); link != links_.end();) {
      const bool was_in = link->joined();
      worked |= link->progress(time);
      if (!was_in && link->joined()) {
        groups_.try_emplace(link->group(), published_).first->second.join(*link);
        ++consumers_;
        log::info("consumer {} joined group {} over {}", link->name(), link->group(),
                  link->path().value_or(protocol::Path{}).transport);
      }
      link = link->gone() ? remove(link) : std::next(link);
    }
    return worked;
  }

  std::list<ConsumerLink>::iterator remove(std::list<ConsumerLink>::iterator link) {
    if (link->joined()) {
      groups_.at(link->group()).leave(*link);
      --consumers_;
      if (!link->said_goodbye()) {
        log::warn("lost consumer {} ({}); the {} frames it held count as unconfirmed", link->name(),
                  link->channel().failure().value_or("it outlasted output.close_timeout"),
                  link->held_frames());
      } else if (!end_) {
        log::info("consumer {} left", link->name());
      }
    }
    return links_.erase(link);
  }

  bool take_inbox(Time time) {
    const Inbox inbox = inbox_.take();
    for (const SharedBatch& batch : inbox.batches) {
      published_ += batch->frames.size();
      for (auto& [name, group] : groups_) group.offer(batch, time);
    }
    if (inbox.end) end_ = inbox.end;
    return !inbox.batches.empty();
  }

  bool serve_groups(Time time) {
    bool moved = false;
    for (auto& [name, group] : groups_) {
      const std::uint64_t delivered = group.counts().delivered;
      moved |= group.dispatch(time);
      if (time >= deadline_.load()) {
        group.shed(Time::max(), 0);
      } else if (options_.when_full == WhenFull::drop) {
        group.shed(time - kPatience, backlog_limit(pool_));
      }
      if (end_) group.end_if_drained(*end_);
      if (!end_ || group.has_backlog() || group.counts().delivered != delivered)
        last_progress_ = time;
    }
    return moved;
  }

  [[nodiscard]] bool has_backlog() const {
    return std::ranges::any_of(groups_,
                               [](const auto& group) { return group.second.has_backlog(); });
  }

  bool finished(Time time) {
    if (!end_ || has_backlog()) return false;
    if (!ended_at_) ended_at_ = time;
    return links_.empty() || time - last_progress_ > options_.close_timeout ||
           time - kLastWords > std::max(deadline_.load(), *ended_at_);
  }

  void sleep() {
    std::vector<ucx::Worker*> workers{&listener_.worker()};
    bool transferring = false;
    for (ConsumerLink& link : links_) {
      workers.push_back(&link.channel().worker());
      transferring |= link.channel().bytes_in_flight() > 0;
    }
    // A backlog has timers to keep.
    ucx::sleep_on(doorbell_, workers,
                  transferring || has_backlog() ? Duration(1ms) : Duration(100ms));
  }

  void share_ledger() {
    ledger_.with([&](GroupLedger& ledger) {
      for (const auto& [name, group] : groups_) ledger[name] = group.counts();
    });
  }

  PublisherOptions options_;
  ucx::Context context_;
  ucx::Listener listener_;
  FramePool pool_;
  ucx::Registration registration_;
  Offering offering_;

  Doorbell doorbell_;
  Guarded<Inbox> inbox_;
  Guarded<GroupLedger> ledger_;
  std::atomic<Time> deadline_{Time::max()};
  std::atomic<std::size_t> consumers_{0};
  std::atomic<bool> abandoned_{false};

  // The thread's own.
  std::list<ConsumerLink> links_;
  std::map<std::string, Group> groups_;
  std::uint64_t published_ = 0;
  std::optional<std::uint64_t> end_;
  std::optional<Time> ended_at_;
  Time last_progress_ = now();
  Task task_;
};

}  // namespace

std::unique_ptr<Publisher> Publisher::listen(const PublisherOptions& options) {
  return std::make_unique<UcxPublisher>(options);
}

}  // namespace headrace
