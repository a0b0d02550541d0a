#pragma once

#include <optional>
#include <vector>

#include "stages/missing_ranges.hpp"
#include "stages/pfb/filter_bank.hpp"

namespace headrace {

/// Works out which spectra reach back to samples that are absent. The filter runs over whatever is
/// in their place, and the runner then blanks those spectra.
class SpoiltSpectra {
 public:
  SpoiltSpectra(const FilterBank& bank, std::uint64_t id_step)
      : bank_(bank), id_step_(id_step), ahead_(bank.rows) {}

  /// Takes the stream's next frame, and returns the bytes of its output that are not valid.
  /// `lost_before` is how many frames the stream had lost before it.
  std::vector<ByteRange> next(const FrameInfo& frame, std::uint64_t lost_before);
  /// Says that the next frame does not continue the last.
  void interrupt() { expected_.reset(); }

 private:
  FilterBank bank_;
  std::uint64_t id_step_;
  /// The id and the `lost_before` of a frame that continues the last.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> expected_;
  /// For each row, how many of its next spectra are spoilt, and whether any row has such.
  std::vector<std::uint32_t> ahead_;
  bool any_ahead_ = false;
};

}  // namespace headrace
