#include "presets/vita49/vita_stream.hpp"

#include <utility>

#include "core/log.hpp"

namespace headrace::vita {
namespace {

// A flow that has been silent for this long has failed or ended, and its counter is out of date.
constexpr Duration kLongestPark = 1s;
constexpr Duration kWaitForRate = 100ms;

}  // namespace

bool Stream::change_flow(const Header& header, const Flow& from, const Flow& to, Time arrival) {
  const auto none = [] { return std::optional<Parked>(); };
  const bool timed = header.fraction_kind != Fraction::none;
  const std::optional<Parked> own = parked_.of(to, none);
  const bool concurrent = own && arrival - own->since < kLongestPark;
  // After a single packet, nothing says how far another path is ahead or behind.
  if (timed && !concurrent && !counter_.knows_rate() && !counter_.is_adjacent(header) &&
      arrival - latest_ < kWaitForRate) {
    return false;
  }
  parked_.of(from, none) = Parked{counter_, latest_};
  if (!concurrent) return true;
  if (timed && !counter_.can_time(header)) counter_ = own->counter;
  if (!timed && !std::exchange(warned_, true)) {
    log::warn(
        "VITA stream {} arrives from {} and {} at once, and has no fine timestamps. Its packets "
        "are placed correctly only while the two stay within 7 packets of each other, so switch "
        "the radio's timestamps on, or receive only one",
        header.stream_id, from.sender.text(), to.sender.text());
  }
  return true;
}

std::optional<std::int64_t> Stream::number(const Header& header, const Flow& flow, Time arrival) {
  if (flow_ && *flow_ != flow && !change_flow(header, *flow_, flow, arrival)) return std::nullopt;
  flow_ = flow;
  latest_ = arrival;
  std::optional<Counter::Steady> steady = counter_.steady(header);
  if (!steady || !steady->is_followed_by(header)) return counter_.number(header);
  steady->step(header);
  counter_.resume(*steady);
  return steady->number;
}

}  // namespace headrace::vita
