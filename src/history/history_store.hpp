#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "history/history_entry.hpp"

namespace headrace {

/// A history's entries, oldest first, and the memory that they lie in. Its owner guards it.
class HistoryStore {
 public:
  HistoryStore(Buffer memory, Duration span) : pool_(std::move(memory)), span_(span) {}

  /// Leases memory for a new entry, and forgets old ones to make room. Returns nothing if dumps
  /// still need those.
  std::optional<FramePool::Lease> make_room(std::uint64_t bytes);
  void add(SharedEntry entry);

  [[nodiscard]] const std::deque<SharedEntry>& entries() const { return entries_; }
  [[nodiscard]] std::uint64_t capacity() const { return pool_.buffer().size(); }
  /// The time of the latest entry that was forgotten while it was still within the span.
  [[nodiscard]] std::optional<Time> forgotten() const { return forgotten_; }

 private:
  void expire(Time time);
  void forget_oldest();
  void pop_oldest();

  FramePool pool_;
  Duration span_;
  std::deque<SharedEntry> entries_;
  std::size_t entries_without_memory_ = 0;
  std::optional<Time> forgotten_;
};

}  // namespace headrace
