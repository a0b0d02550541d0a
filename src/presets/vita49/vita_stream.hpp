#pragma once

#include <cstdint>
#include <optional>

#include "layout/flow_table.hpp"
#include "presets/vita49/vita_counter.hpp"

namespace headrace::vita {

/// Numbers the packets of one stream id, which may arrive in several flows.
///
/// Copies of a packet on redundant paths must get the same number, and a sender that restarts from
/// a new port must carry on from the old one. So the flows hand one counter on. But one path may
/// lag behind another by a pause or a change of second, across which time cannot number a packet.
/// Such a packet is numbered by the counter as its own flow left it.
class Stream {
 public:
  /// The first packet gets the number `first`.
  explicit Stream(std::int64_t first) : counter_(first) {}

  /// Returns nothing for a second flow's packet that comes before the rate is known.
  std::optional<std::int64_t> number(const Header& header, const Flow& flow, Time arrival);
  /// These are like the counter's, for packets of the latest flow.
  [[nodiscard]] std::optional<Counter::Steady> steady(const Header& header,
                                                      const Flow& flow) const {
    return flow_ == flow ? counter_.steady(header) : std::nullopt;
  }
  void resume(const Counter::Steady& steady, Time arrival) {
    latest_ = arrival;
    counter_.resume(steady);
  }
  [[nodiscard]] std::optional<std::int64_t> number_for_other_stream(const Header& header) const {
    return counter_.number_for_other_stream(header);
  }

 private:
  struct Parked {
    Counter counter;
    Time since;
  };
  static constexpr std::size_t kMaxPaths = 16;

  bool change_flow(const Header& header, const Flow& from, const Flow& to, Time arrival);

  Counter counter_;
  std::optional<Flow> flow_;
  Time latest_;
  FlowTable<std::optional<Parked>, kMaxPaths> parked_;
  bool warned_ = false;
};

}  // namespace headrace::vita
