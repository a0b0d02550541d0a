// pyFAI's .poni files, which say where a flat detector stands relative to the sample.
#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "stages/azimuthal/detector_model.hpp"

namespace headrace {

/// Lengths are in metres and angles in radians. Pairs are for the rows, and then the columns.
struct Poni {
  DetectorModel detector;
  /// The point of normal incidence is where a normal from the sample meets the detector's plane.
  double distance = 0;
  std::array<double, 2> normal_incidence{};
  std::array<double, 3> rotations{};
  std::optional<double> wavelength;
};

/// Throws InputError, also for what changes pyFAI's result and cannot be followed here.
Poni read_poni(const std::filesystem::path& path);

}  // namespace headrace
