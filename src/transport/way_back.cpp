#include "transport/way_back.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

WayBack::~WayBack() {
  for (const Fenced& fenced : returns_.take().fenced) fenced.event.wait();
}

void WayBack::give_back(std::uint64_t sequence) {
  returns_.with([&](Returns& returns) { returns.free.push_back(sequence); });
  doorbell_->ring();
}

void WayBack::give_back_after(std::uint64_t sequence, CUstream_st* stream,
                              std::shared_ptr<const std::byte> memory) {
  std::optional<gpu::Event> event;
  returns_.with([&](Returns& returns) {
    if (returns.spare_events.empty()) return;
    event = std::move(returns.spare_events.back());
    returns.spare_events.pop_back();
  });
  if (!event) event.emplace();
  event->record(stream);
  returns_.with([&](Returns& returns) {
    returns.fenced.push_back({sequence, stream, std::move(*event), std::move(memory)});
  });
  doorbell_->ring();
}

std::vector<std::uint64_t> WayBack::take_returned() {
  std::vector<std::shared_ptr<const std::byte>> unused;  // The user's deleters run unlocked.
  return returns_.with([&](Returns& returns) {
    std::vector<CUstream_st*> busy;  // A stream's later events cannot be done either.
    for (auto fenced = returns.fenced.begin(); fenced != returns.fenced.end();) {
      if (std::ranges::find(busy, fenced->stream) != busy.end()) {
        ++fenced;
      } else if (fenced->event.done()) {
        returns.free.push_back(fenced->sequence);
        returns.spare_events.push_back(std::move(fenced->event));
        unused.push_back(std::move(fenced->memory));
        fenced = returns.fenced.erase(fenced);
      } else {
        busy.push_back(fenced++->stream);
      }
    }
    return std::exchange(returns.free, {});
  });
}

bool WayBack::awaits_gpu() {
  return returns_.with([](Returns& returns) { return !returns.fenced.empty(); });
}

}  // namespace headrace
