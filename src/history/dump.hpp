#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "control/commands.hpp"
#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "core/thread.hpp"
#include "history/history_entry.hpp"
#include "record/recording.hpp"

namespace headrace {

/// Writes the frames of a span of time to a recording, on a thread of its own. The entries in its
/// queue keep their part of the history's memory until they are written.
class Dump {
 public:
  struct Options {
    Time from;
    Time until;
    /// From this time on, frames are dropped instead of written.
    const std::atomic<Time>& deadline;
    /// It is called whenever the dump has let go of an entry.
    std::function<void()> on_release;
  };

  explicit Dump(Options options) : options_(std::move(options)) {}
  Dump(Dump&&) = delete;
  ~Dump() { close(); }

  /// Queues an entry, unless the dump has no use for it. Entries come in the stream's order.
  void offer(const SharedEntry& entry);
  /// No more entries follow.
  void close();
  /// Begins to write. The dump's thread calls `on_over` once the file is closed.
  void start(std::unique_ptr<Recording> file, Progress progress, std::function<void()> on_over);

  [[nodiscard]] Time until() const { return options_.until; }
  [[nodiscard]] Progress progress() const { return progress_.get(); }
  /// Whether its thread has ended, so that destroying it does not wait.
  [[nodiscard]] bool finished() const { return thread_ && thread_->done(); }

 private:
  struct Queue {
    std::deque<SharedEntry> entries;
    bool closed = false;
  };

  void run();
  void write_all();
  void write(const HistoryEntry& entry);
  void note(const StreamEvent& event);
  void note_earlier_start();
  void write_frames(const HistoryEntry& entry, const std::byte* data);
  /// Whether frames that were lost after the frame of that time belong to the dump.
  [[nodiscard]] bool counts_loss_after(std::optional<Time> previous) const;
  void add_gap(std::uint64_t missing, std::uint64_t dropped);

  Options options_;
  Doorbell doorbell_;
  Guarded<Queue> queue_;
  Guarded<Progress> progress_;
  // Only the thread uses these.
  std::unique_ptr<Recording> file_;
  /// The frames that the file lacks: in all, and since its last frame.
  std::uint64_t lost_ = 0;
  std::uint64_t gap_ = 0;
  bool has_seen_event_ = false;
  /// The start of the acquisition in which the span begins, until the file has it.
  SharedEvent earlier_start_;
  std::unique_ptr<NamedThread> thread_;
};

}  // namespace headrace
