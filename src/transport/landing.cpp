#include "transport/landing.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

Landing::Landing(StreamInfo stream, MemoryKind memory, std::size_t frames,
                 std::shared_ptr<Doorbell> doorbell)
    : stream_(std::move(stream)),
      frame_bytes_(stream_.frame_bytes()),
      buffer_(memory, frames * frame_bytes_),
      doorbell_(std::move(doorbell)) {}

Landing::~Landing() {
  for (const Fenced& fenced : returns_.take().fenced) fenced.event.wait();
}

void Landing::give_back(std::uint64_t sequence) {
  returns_.with([&](Returns& returns) { returns.free.push_back(sequence); });
  doorbell_->ring();
}

void Landing::give_back_after(std::uint64_t sequence, CUstream_st* stream) {
  std::optional<gpu::Event> event;
  returns_.with([&](Returns& returns) {
    if (returns.spare_events.empty()) return;
    event = std::move(returns.spare_events.back());
    returns.spare_events.pop_back();
  });
  if (!event) event.emplace();
  event->record(stream);
  returns_.with(
      [&](Returns& returns) { returns.fenced.push_back({sequence, stream, std::move(*event)}); });
  doorbell_->ring();
}

std::vector<std::uint64_t> Landing::take_returned() {
  return returns_.with([](Returns& returns) {
    std::vector<CUstream_st*> busy;  // A stream's later events cannot be done either.
    for (auto fenced = returns.fenced.begin(); fenced != returns.fenced.end();) {
      if (std::ranges::find(busy, fenced->stream) != busy.end()) {
        ++fenced;
      } else if (fenced->event.done()) {
        returns.free.push_back(fenced->sequence);
        returns.spare_events.push_back(std::move(fenced->event));
        fenced = returns.fenced.erase(fenced);
      } else {
        busy.push_back(fenced++->stream);
      }
    }
    return std::exchange(returns.free, {});
  });
}

bool Landing::awaits_gpu() {
  return returns_.with([](Returns& returns) { return !returns.fenced.empty(); });
}

}  // namespace headrace
