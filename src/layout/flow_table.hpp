// What a format remembers about each sender and destination.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/datagram.hpp"

namespace headrace {

inline constexpr std::size_t kMaxFlows = 1024;

/// A `State` for each of up to `Limit` flows. A further flow replaces the one that has been idle
/// longest, so senders that restart from new ports never fill the table. Only a new flow allocates.
template <typename State, std::size_t Limit = kMaxFlows>
class FlowTable {
 public:
  /// Returns the flow's state, which `make()` supplies for a new flow. The reference is valid until
  /// the next call.
  template <typename Make>
  State& of(const Flow& flow, Make make) {
    if (latest_flow_ != flow) [[unlikely]]
      turn_to(flow, make);
    return states_[latest_];
  }

  template <typename Visit>
  void for_each(Visit visit) {
    for (State& state : states_) visit(state);
  }

  /// Whether a flow has had to make way for another.
  [[nodiscard]] bool has_overflowed() const { return overflowed_; }

 private:
  struct Entry {
    Flow flow;
    std::uint64_t used = 0;
  };
  static constexpr std::size_t kHints = 4 * Limit;
  static_assert(std::has_single_bit(Limit) && Limit <= UINT16_MAX);

  static std::size_t hash(const Flow& flow) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const std::uint64_t destination = std::uint64_t{flow.group} << 16U | flow.port;
    return (flow.sender.key() * kGoldenRatio + destination) * kGoldenRatio >>
           (64 - std::countr_zero(kHints));
  }

  template <typename Make>
  [[gnu::noinline]] void turn_to(const Flow& flow, Make& make) {
    std::uint16_t& hint = hints_[hash(flow)];
    if (hint >= entries_.size() || entries_[hint].flow != flow) hint = find_or_add(flow, make);
    latest_ = hint;
    latest_flow_ = flow;
    entries_[latest_].used = ++turns_;
  }

  template <typename Make>
  std::uint16_t find_or_add(const Flow& flow, Make& make) {
    auto entry = std::ranges::find(entries_, flow, &Entry::flow);
    if (entry == entries_.end() && entries_.size() < Limit) {
      states_.push_back(make());
      entry = entries_.insert(entry, {flow});
    } else if (entry == entries_.end()) {
      entry = std::ranges::min_element(entries_, {}, &Entry::used);
      states_[static_cast<std::size_t>(entry - entries_.begin())] = make();
      entry->flow = flow;
      overflowed_ = true;
    }
    return static_cast<std::uint16_t>(entry - entries_.begin());
  }

  std::vector<Entry> entries_;
  std::vector<State> states_;
  // The entry that a flow with each hash had last, so that interleaved flows need no search.
  std::vector<std::uint16_t> hints_ = std::vector<std::uint16_t>(kHints);
  std::optional<Flow> latest_flow_;
  std::size_t latest_ = 0;
  std::uint64_t turns_ = 0;
  bool overflowed_ = false;
};

}  // namespace headrace
