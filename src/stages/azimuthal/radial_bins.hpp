#pragma once

#include <array>
#include <span>
#include <vector>

#include "stages/azimuthal/radial_matrix.hpp"
#include "stages/azimuthal/scattering.hpp"
#include "stages/missing_ranges.hpp"
#include "stages/step.hpp"

namespace headrace {

/// Shares an image's pixels out among equal bins of the radial axis, and holds the lists of the
/// RadialMatrix in host memory.
class RadialBins {
 public:
  static constexpr std::size_t kMaxEntries = std::size_t{1} << 28U;

  /// `sizes` has all but the lists and the number of arcs. `used` says which pixels count, and
  /// `range` has the outer edges of the bins. Throws InputError if the matrix would be too large,
  /// or empty.
  RadialBins(const RadialMatrix& sizes, std::span<const PixelScattering> pixels,
             const std::vector<bool>& used, std::array<double, 2> range);

  [[nodiscard]] std::size_t work_bytes() const {
    return sizeof(RadialMatrix::ArcSum) * sizes_.arcs;
  }
  /// Returns the bins that have lost all their pixels.
  [[nodiscard]] ElementRanges emptied_by(const ElementRanges& gaps) const;
  [[nodiscard]] Step open(const StageContext& context) const;

 private:
  /// The bins from `first` to before `end` have a share of a pixel.
  struct Reach {
    std::uint16_t first = 0;
    std::uint16_t end = 0;
  };

  void add_tile(std::uint32_t tile, std::span<const PixelScattering> pixels,
                std::vector<std::uint32_t>& bins_of_arcs);
  [[nodiscard]] double position_of(double radial) const { return (radial - start_) / width_; }

  RadialMatrix sizes_;
  double start_;
  double width_;
  std::vector<Reach> reaches_;
  std::vector<std::uint32_t> pixels_of_bins_;
  std::vector<float> normalizations_;
  std::vector<std::uint32_t> first_arcs_{0};
  std::vector<std::uint32_t> first_entries_;
  std::vector<std::uint32_t> first_of_bins_;
  std::vector<RadialMatrix::Entry> entries_;
  std::vector<std::uint32_t> arcs_of_bins_;
};

}  // namespace headrace
