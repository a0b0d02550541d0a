#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "core/thread.hpp"
#include "memory/outlet.hpp"
#include "record/recording.hpp"

namespace headrace {

/// Writes the relay's own recording, on a thread of its own. Reports count it like a consumer, as
/// the group `file`.
class FileOutlet final : public Outlet {
 public:
  FileOutlet(std::unique_ptr<Recording> file, const FramePool& pool, WhenFull when_full,
             std::optional<int> gpu);
  ~FileOutlet() override;

  void publish(SharedBatch batch) override;
  void end(std::uint64_t lost) override;
  void hurry(Time deadline) override { deadline_ = deadline; }

  [[nodiscard]] bool done() const override { return thread_.done(); }
  void join() override { thread_.join(); }
  [[nodiscard]] GroupLedger ledger() const override { return {{kFileGroup, counts_.get()}}; }

 private:
  struct Backlog {
    std::deque<SharedBatch> batches;
    std::uint64_t bytes = 0;
    bool ended = false;
    bool broken = false;
  };

  void write_all();
  void write(const FrameBatch& batch);
  void count(std::uint64_t GroupCounts::* counter, const FrameBatch& batch);

  std::unique_ptr<Recording> file_;
  const FramePool& pool_;
  WhenFull when_full_;
  std::optional<int> gpu_;
  Doorbell doorbell_;
  Guarded<Backlog> backlog_;
  Guarded<GroupCounts> counts_;
  std::atomic<Time> deadline_{Time::max()};
  NamedThread thread_;
};

}  // namespace headrace
