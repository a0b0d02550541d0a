#include "transport/subscribe/offer_queue.hpp"

#include <utility>

#include "core/frame_span.hpp"

namespace headrace {

Decision Decision::on(const Offer& offer, const SubscriberOptions& options) {
  if (options.accept && !options.accept(offer)) return {.declined = true};
  if (!options.allocate || offer.size_bytes == 0) return {};
  std::shared_ptr<void> memory = options.allocate(offer);
  const bool declined = !memory;
  return {declined, std::move(memory)};
}

void OfferQueue::push(const std::shared_ptr<Entry>& entry) {
  entries_.with([&](auto& entries) { entries.emplace_back(entry); });
  announce_();
}

std::shared_ptr<OfferQueue::Entry> OfferQueue::first_due() {
  if (std::cmp_greater(ahead_.use_count() - 1, limits_.ahead)) return nullptr;
  return entries_.with([](auto& entries) -> std::shared_ptr<Entry> {
    for (; !entries.empty(); entries.pop_front()) {
      if (auto entry = entries.front().lock(); entry && !entry->decided) return entry;
    }
    return nullptr;
  });
}

bool OfferQueue::is_due() { return first_due() != nullptr; }

void OfferQueue::decide() {
  const std::scoped_lock lock(deciding_);
  // The offers that come meanwhile are left for the next call, so that `next` returns in time.
  for (auto left = entries_.with([](auto& entries) { return entries.size(); }); left > 0; --left) {
    const std::shared_ptr<Entry> entry = first_due();
    if (!entry) return;
    entry->decision = Decision::on(
        entry->connection->offer(entry->frames, entry->meta, entry->context), options_);
    if (entry->decision.memory) entry->ahead = ahead_;
    entry->decided = true;
    entry->doorbell->notify();
  }
}

}  // namespace headrace
