#include "history/history_inbox.hpp"

#include <utility>

namespace headrace {

void HistoryInbox::add(SharedBatch batch) {
  if (batch->frames.empty()) return;
  const std::scoped_lock lock(mutex_);
  if (refuses_) return;
  if (batches_ > 1 && bytes_ >= most_bytes_) {
    if (items_.back().dropped == 0) items_.push_back({now()});
    items_.back().dropped += batch->frames.size();
    items_.back().lost = batch->lost_before.back();
    return;
  }
  bytes_ += batch->memory.range().size;
  ++batches_;
  items_.push_back({now(), std::move(batch)});
}

void HistoryInbox::add(Item item) {
  const std::scoped_lock lock(mutex_);
  items_.push_back(std::move(item));
}

std::optional<HistoryInbox::Item> HistoryInbox::take() {
  const std::scoped_lock lock(mutex_);
  if (items_.empty()) return std::nullopt;
  Item item = std::move(items_.front());
  items_.pop_front();
  if (item.batch) {
    bytes_ -= item.batch->memory.range().size;
    --batches_;
  }
  return item;
}

void HistoryInbox::refuse_batches() {
  const std::scoped_lock lock(mutex_);
  refuses_ = true;
  items_.clear();
}

}  // namespace headrace
