#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <vector>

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
  /// `lost_before` counts the frames that the stream had lost before the file began. The outlet's
  /// thread calls `on_closed` once the file is closed, with the error if writing has failed.
  FileOutlet(std::unique_ptr<Recording> file, const FramePool& pool, WhenFull when_full,
             std::optional<int> gpu, std::uint64_t lost_before = 0,
             std::function<void(std::exception_ptr)> on_closed = {});
  ~FileOutlet() override;

  void publish(SharedBatch batch) override;
  void announce(const SharedEvent& event) override;
  void end(std::uint64_t lost) override;
  void hurry(Time deadline) override { deadline_ = deadline; }

  [[nodiscard]] bool done() const override { return thread_.done(); }
  void join() override { thread_.join(); }
  [[nodiscard]] GroupLedger ledger() const override { return {{kFileGroup, counts_.get()}}; }

 private:
  /// A batch or an event.
  struct Queued {
    SharedBatch batch;
    SharedEvent event;
    /// How many frames this outlet had dropped before it.
    std::uint64_t dropped_before = 0;
  };
  struct Backlog {
    std::deque<Queued> queue;
    std::uint64_t bytes = 0;
    std::uint64_t dropped = 0;
    /// It is set at the end of the stream.
    std::optional<std::uint64_t> lost_upstream;
    bool broken = false;
  };

  void write_all();
  /// Takes the next event, or the batches that are to be written together.
  std::vector<Queued> take_from(Backlog& backlog) const;
  void write(std::span<const Queued> batches);
  void note(const Queued& queued);
  /// Takes no more frames, after a failure.
  void give_up();
  /// Returns the gap that takes the losses in the file up to `lost`.
  std::uint64_t gap_up_to(std::uint64_t lost);
  void count(std::uint64_t GroupCounts::* counter, std::uint64_t frames);

  std::unique_ptr<Recording> file_;
  const FramePool& pool_;
  WhenFull when_full_;
  std::optional<int> gpu_;
  Doorbell doorbell_;
  Guarded<Backlog> backlog_;
  Guarded<GroupCounts> counts_;
  std::atomic<Time> deadline_{Time::max()};
  std::uint64_t lost_before_file_;
  /// Only the thread uses this.
  std::uint64_t lost_in_file_;
  NamedThread thread_;
};

}  // namespace headrace
