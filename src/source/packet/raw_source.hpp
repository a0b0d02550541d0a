#pragma once

#include <concepts>
#include <utility>

#include "source/network_checks.hpp"
#include "source/packet/raw_options.hpp"
#include "source/source.hpp"

namespace headrace {

/// What the `ethernet` and `xdp` sources have in common. Each of their threads has one feed.
template <std::derived_from<RawOptions> Options>
class RawSource : public Source {
 public:
  explicit RawSource(Options options) : options_(std::move(options)) {}

  [[nodiscard]] Feed::Pace pace() const final { return Feed::Pace::live; }
  [[nodiscard]] std::uint32_t feed_count() const final { return options_.threads; }
  /// The kernel counts a packet ring's bytes in 32 bits.
  [[nodiscard]] std::size_t max_ring_bytes() const final { return 2 * kGiB; }
  [[nodiscard]] std::vector<NearDevice> devices() const final {
    return {NearDevice::nic(options_.interface)};
  }
  [[nodiscard]] std::optional<SendTarget> send_target() const final {
    return SendTarget{.raw = {{options_.interface, options_.filter}}};
  }

 protected:
  [[nodiscard]] const Options& options() const { return options_; }

  void check_mtu(const PatternPackets* pattern, unsigned mtu, doctor::Findings& findings) const {
    doctor::check_mtu(pattern, options_.interface, mtu, options_.filter.ether_type ? 0 : 28,
                      findings);
  }

 private:
  Options options_;
};

}  // namespace headrace
