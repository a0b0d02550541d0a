#pragma once

#include <cstring>
#include <utility>

#include "source/capture/capture_datagrams.hpp"
#include "source/feed.hpp"

namespace headrace {

/// Copies the datagrams of a capture into the ring, with the capture's timestamps.
class CaptureFeed final : public Feed {
 public:
  CaptureFeed(const std::filesystem::path& path, PacketFilter filter, MemoryKind memory,
              std::size_t ring_bytes)
      : Feed(memory, ring_bytes), capture_(path, std::move(filter), &stopping()) {}

  bool has_room() override { return ring().reserve(kBurstBytes) != nullptr; }

  bool read(Burst& burst) override {
    std::byte* const start = ring().reserve(kBurstBytes);
    std::size_t used = 0;
    bool more = true;
    // The burst ends when a pipe runs empty, so that its datagrams do not wait for the writer.
    while (used + 64 * kKiB <= kBurstBytes && burst.datagrams.size() < Burst::kMaxDatagrams &&
           (burst.datagrams.empty() || !capture_.file().would_block())) {
      more = !stopping() && capture_.step();
      if (!more) break;
      const auto& datagram = capture_.datagram();
      if (!datagram) continue;
      std::ranges::copy(datagram->head, start + used);
      burst.datagrams.emplace_back(Bytes(start + used, datagram->size), datagram->time,
                                   datagram->flow);
      used += round_up<std::size_t>(datagram->size + 1, 16);
    }
    ring().commit(used);
    burst.dropped += capture_.selector().take_counts();
    return more;
  }

  [[nodiscard]] Pace pace() const override { return Pace::recorded; }
  [[nodiscard]] std::string name() const override { return capture_.file().name(); }
  [[nodiscard]] std::string silence_hint() const override { return capture_.silence_hint(); }

 private:
  static constexpr std::size_t kBurstBytes = kMiB;

  CaptureDatagrams capture_;
};

}  // namespace headrace
