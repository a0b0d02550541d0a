#pragma once

#include <cstdint>
#include <optional>

#include "layout/expression.hpp"

namespace headrace {

/// Says how a packet's header gives the time of its first sample, and how far apart samples are.
struct InstrumentClock {
  /// `count` in each `seconds` seconds. A count of 0 stands for a rate that is not known yet.
  struct Rate {
    Expression count;
    std::uint32_t seconds = 1;
  };
  struct Reading {
    std::uint64_t seconds;
    std::uint64_t picoseconds;
  };

  /// Returns the time of a frame's first sample, to the nearest picosecond, from the fields of a
  /// packet whose payload begins at `position`. That is negative if the packet began in an earlier
  /// frame. Returns nothing if it needs a rate or a position that is not known.
  [[nodiscard]] std::optional<Reading> first_sample(const FieldValues& values,
                                                    std::int64_t position) const;
  [[nodiscard]] FieldSet fields() const;

  /// A packet's time is `seconds` and `ticks` together.
  Expression seconds;
  Expression ticks;
  Rate tick_rate;
  /// Without it, every packet has the time of the whole frame, as a camera's packets do.
  std::optional<Rate> sample_rate;
  /// The bits that the frame has for each sample time. A preset may leave it 0, for the pipeline
  /// file to decide.
  Expression sample_bits;
  /// Time begins again after this many bytes of the frame, as it does for each of several antennas.
  /// It is 0 if it never does.
  std::uint32_t row_bytes = 0;
};

}  // namespace headrace
