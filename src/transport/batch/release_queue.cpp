#include "transport/batch/release_queue.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

ReleaseQueue::~ReleaseQueue() {
  const Returns left = returns_.take();
  for (const Fenced& fenced : left.fenced) fenced.event.wait();
  if (!left.unfenced.empty()) gpu::wait_for_all_work(gpu_);
}

gpu::Event ReleaseQueue::spare_event() {
  std::optional<gpu::Event> event;
  returns_.with([&](Returns& returns) {
    if (returns.spare_events.empty()) return;
    event = std::move(returns.spare_events.back());
    returns.spare_events.pop_back();
  });
  return event ? std::move(*event) : gpu::Event();
}

void ReleaseQueue::release(std::uint64_t sequence) {
  returns_.with([&](Returns& returns) { returns.free.push_back(sequence); });
  doorbell_->notify();
}

void ReleaseQueue::release_after(std::uint64_t sequence, CUstream_st* stream,
                                 std::shared_ptr<const std::byte> memory) {
  gpu::Event event = spare_event();
  event.record(stream);
  returns_.with([&](Returns& returns) {
    returns.fenced.push_back({sequence, stream, std::move(event), std::move(memory)});
  });
  doorbell_->notify();
}

void ReleaseQueue::release_after_all(std::uint64_t sequence,
                                     std::shared_ptr<const std::byte> memory) {
  returns_.with(
      [&](Returns& returns) { returns.unfenced.emplace_back(sequence, std::move(memory)); });
  doorbell_->notify();
}

void ReleaseQueue::release_after_queued_work(std::uint64_t sequence,
                                             std::shared_ptr<const std::byte> memory) {
  std::optional<gpu::Event> event = gpu::try_record_all_work(gpu_);
  if (!event) return release_after_all(sequence, std::move(memory));
  returns_.with([&](Returns& returns) {
    returns.fenced.push_back({sequence, this, std::move(*event), std::move(memory)});
  });
  doorbell_->notify();
}

void ReleaseQueue::fence_all_streams() {
  const auto batches =
      returns_.with([](Returns& returns) { return std::exchange(returns.unfenced, {}); });
  if (batches.empty()) return;
  gpu::Event event;
  event.record_all_work();
  returns_.with([&](Returns& returns) {
    for (const auto& [sequence, memory] : batches)
      returns.fenced.push_back({sequence, this, event, memory});
  });
}

std::vector<std::uint64_t> ReleaseQueue::take_returned() {
  fence_all_streams();
  // This is destroyed last, so that the user's deleters run without the lock.
  std::vector<std::shared_ptr<const std::byte>> unused;
  return returns_.with([&](Returns& returns) {
    // Once one of a stream's events is pending, its later events need no query.
    std::vector<const void*> busy;
    for (auto fenced = returns.fenced.begin(); fenced != returns.fenced.end();) {
      if (std::ranges::find(busy, fenced->stream) != busy.end()) {
        ++fenced;
      } else if (fenced->event.done()) {
        returns.free.push_back(fenced->sequence);
        if (fenced->stream != this) returns.spare_events.push_back(std::move(fenced->event));
        unused.push_back(std::move(fenced->memory));
        fenced = returns.fenced.erase(fenced);
      } else {
        busy.push_back(fenced++->stream);
      }
    }
    return std::exchange(returns.free, {});
  });
}

bool ReleaseQueue::awaits_gpu() {
  return returns_.with(
      [](Returns& returns) { return !returns.fenced.empty() || !returns.unfenced.empty(); });
}

}  // namespace headrace
