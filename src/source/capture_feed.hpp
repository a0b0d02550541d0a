#pragma once

#include <cstring>
#include <utility>

#include "source/capture_datagrams.hpp"
#include "source/feed.hpp"

namespace headrace {

class CaptureFeed final : public Feed {
 public:
  CaptureFeed(CaptureDatagrams capture, MemoryKind memory, std::size_t ring_bytes)
      : Feed(memory, ring_bytes), capture_(std::move(capture)) {}

  bool has_room() override { return ring().reserve(kBurstBytes) != nullptr; }

  bool read(Burst& burst) override {
    std::byte* const start = ring().reserve(kBurstBytes);
    std::size_t used = 0;
    bool more = !stopping();
    while (more && used + 64 * kKiB <= kBurstBytes &&
           burst.datagrams.size() < Burst::kMostDatagrams) {
      const auto datagram = capture_.next(burst.turned_away);
      more = datagram.has_value();
      if (!datagram) break;
      std::ranges::copy(datagram->bytes, start + used);
      burst.datagrams.push_back(
          {{start + used, datagram->bytes.size()}, datagram->time, datagram->port});
      used += round_up<std::size_t>(datagram->bytes.size(), 16);
    }
    ring().commit(used);
    return more;
  }

  [[nodiscard]] Pace pace() const override { return Pace::recorded; }
  [[nodiscard]] std::string name() const override { return capture_.path().string(); }
  [[nodiscard]] std::string why_nothing() const override { return capture_.why_nothing(); }

 private:
  static constexpr std::size_t kBurstBytes = kMiB;

  CaptureDatagrams capture_;
};

}  // namespace headrace
