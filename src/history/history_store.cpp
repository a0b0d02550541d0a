#include "history/history_store.hpp"

#include <utility>

#include "core/units.hpp"

namespace headrace {
namespace {

/// Entries themselves lie outside the history's memory. These two bound their number.
constexpr std::uint64_t kSmallestLease = 4 * kKiB;
constexpr std::size_t kMostEntriesWithoutMemory = 10'000;

}  // namespace

std::optional<FramePool::Lease> HistoryStore::make_room(std::uint64_t bytes) {
  bytes = round_up(bytes, kSmallestLease);
  expire(now());
  // Forgetting what a dump has yet to write would free nothing.
  const auto can_forget = [&] { return !entries_.empty() && entries_.front().use_count() == 1; };
  // An eighth stays free, so that the stream has somewhere to go while a dump begins.
  while (can_forget() && pool_.free_bytes() < bytes + capacity() / 8) forget_oldest();
  for (;; forget_oldest()) {
    auto lease = pool_.borrow(1, bytes);
    if (lease || !can_forget()) return lease;
  }
}

void HistoryStore::add(SharedEntry entry) {
  expire(now());
  if (!entry->memory) ++entries_without_memory_;
  entries_.push_back(std::move(entry));
  while (entries_without_memory_ > kMostEntriesWithoutMemory) forget_oldest();
}

void HistoryStore::expire(Time time) {
  while (!entries_.empty() && entries_.front()->last < time - span_) pop_oldest();
}

void HistoryStore::forget_oldest() {
  forgotten_ = entries_.front()->last;
  pop_oldest();
}

void HistoryStore::pop_oldest() {
  if (!entries_.front()->memory) --entries_without_memory_;
  entries_.pop_front();
}

}  // namespace headrace
