#include "source/arrival_clock.hpp"

namespace headrace {
namespace {

// Cores stamp packets a little before they queue them, so stamps may be this far out of order.
constexpr Duration kStampDisorder = 1ms;

Duration error_of(const ArrivalClock::Reading& reading) {
  return (reading.after - reading.before) / 2 + 1us;
}

Duration offset_of(const ArrivalClock::Reading& reading) {
  const Duration offset =
      reading.day - (reading.before + (reading.after - reading.before) / 2).time_since_epoch();
  // Until the time of day is set, a packet's time is its stamp to the nanosecond.
  return std::chrono::abs(offset) <= error_of(reading) ? Duration::zero() : offset;
}

}  // namespace

ArrivalClock::Reading ArrivalClock::read_clocks() {
  // A reading is taken again if the thread was interrupted in it.
  for (int tries = 1;; ++tries) {
    const Reading reading{now(), std::chrono::system_clock::now().time_since_epoch(), now()};
    if (reading.after - reading.before < 20us || tries == 4) return reading;
  }
}

ArrivalClock::ArrivalClock(const Reading& first)
    : offset_(offset_of(first)),
      error_(error_of(first)),
      looked_(first.after),
      floor_(first.before) {}

void ArrivalClock::look(const Reading& reading) {
  const Duration offset = offset_of(reading);
  const Duration error = error_of(reading);
  const bool stepped = std::chrono::abs(offset - offset_) > error + error_;
  if (stepped) step_ = {looked_ - kStampDisorder, reading.after + kStampDisorder, offset_};
  if (stepped || error < error_) {
    offset_ = offset;
    error_ = error;
  }
  looked_ = reading.after;
}

Time ArrivalClock::around_step(Duration stamp) const {
  const Time if_before(stamp - step_.old_offset);
  const Time if_after(stamp - offset_);
  const Time earliest = floor_ - kStampDisorder;
  const bool may_be_before = if_before >= earliest && if_before <= step_.latest;
  const bool may_be_after = if_after >= std::max(earliest, step_.earliest);
  return may_be_before && (!may_be_after || if_before < if_after) ? if_before : if_after;
}

}  // namespace headrace
