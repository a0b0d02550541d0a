// Where each pixel lies on the radial axis, and how much of the scattering it gets.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "stages/azimuthal/poni.hpp"

namespace headrace {

struct RadialUnit {
  enum class Quantity : std::uint8_t { q, two_theta, radius };

  std::string_view name;
  Quantity quantity;
  /// The factor from inverse nanometres, radians or metres.
  double scale;
};

struct ScatteringOptions {
  RadialUnit unit;
  /// Whether a pixel is spread evenly over the radial range that its corners span.
  bool splits_pixels = true;
  bool corrects_solid_angle = true;
  std::optional<double> polarization_factor{};
  /// In radians, with the first number below the second.
  std::optional<std::array<double, 2>> azimuth_range{};
};

struct PixelScattering {
  /// The pixel's range on the radial axis, before the unit's scale.
  double low = 0;
  double high = 0;
  /// The product of the corrections that its value has to be divided by.
  float normalization = 1;
  bool in_azimuth_range = true;
};

/// Returns the pixels in row-major order. A unit of q needs the wavelength.
std::vector<PixelScattering> scattering_of(const Poni& poni, DetectorModel::Shape image,
                                           const ScatteringOptions& options);

}  // namespace headrace
