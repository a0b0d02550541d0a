#include "stages/azimuthal/scattering.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace headrace {
namespace {

/// Relative to the sample. The beam runs along z, and y is up.
struct Position {
  double y;
  double x;
  double z;

  [[nodiscard]] double radius_squared() const { return x * x + y * y; }
  [[nodiscard]] double length_squared() const { return radius_squared() + z * z; }
};

class DetectorPlane {
 public:
  explicit DetectorPlane(const Poni& poni) : poni_(poni) {
    for (std::size_t i = 0; i < 3; ++i) {
      cosines_.at(i) = std::cos(poni.rotations.at(i));
      sines_.at(i) = std::sin(poni.rotations.at(i));
    }
  }

  /// The first two rotations are left-handed, about y and then x. The third is about the beam.
  [[nodiscard]] Position at(double down_rows, double along_row) const {
    Position point{down_rows - poni_.normal_incidence[0], along_row - poni_.normal_incidence[1],
                   poni_.distance};
    rotate(0, point.z, point.x);
    rotate(1, point.y, point.z);
    rotate(2, point.y, point.x);
    return point;
  }

  [[nodiscard]] double radial(const Position& point, RadialUnit::Quantity quantity) const {
    const double radius = std::sqrt(point.radius_squared());
    if (quantity == RadialUnit::Quantity::radius) return radius;
    const double two_theta = std::atan2(radius, point.z);
    if (quantity == RadialUnit::Quantity::two_theta) return two_theta;
    return 4e-9 * std::numbers::pi / poni_.wavelength.value_or(1) * std::sin(two_theta / 2);
  }

  [[nodiscard]] double normalization(const Position& point,
                                     const ScatteringOptions& options) const {
    const double squared = point.length_squared();
    // Like pyFAI's, the solid angle is relative to that of a pixel at normal incidence.
    const double cosine = poni_.distance / std::sqrt(squared);
    const double solid_angle = options.corrects_solid_angle ? cosine * cosine * cosine : 1;
    if (!options.polarization_factor) return solid_angle;
    const double horizontal = point.x * point.x - point.y * point.y;
    return solid_angle * (squared + point.z * point.z - *options.polarization_factor * horizontal) /
           (2 * squared);
  }

 private:
  void rotate(std::size_t rotation, double& first, double& second) const {
    const double turned = cosines_.at(rotation) * first - sines_.at(rotation) * second;
    second = sines_.at(rotation) * first + cosines_.at(rotation) * second;
    first = turned;
  }

  const Poni& poni_;
  std::array<double, 3> cosines_{};
  std::array<double, 3> sines_{};
};

/// pyFAI keeps these as float32. Rounding alike puts the edges of the bins where it has them.
struct Corner {
  float radial;
  float azimuth;
};

bool reaches(const std::array<double, 2>& range, double azimuth, std::span<const Corner> corners) {
  double reach = 0;
  for (const Corner& corner : corners)
    reach =
        std::max(reach, std::abs(std::remainder(corner.azimuth - azimuth, 2 * std::numbers::pi)));
  const auto overlaps = [&](double at) { return at + reach >= range[0] && at - reach <= range[1]; };
  return overlaps(azimuth) ||
         (range[1] > std::numbers::pi && overlaps(azimuth + 2 * std::numbers::pi));
}

}  // namespace

std::vector<PixelScattering> scattering_of(const Poni& poni, DetectorModel::Shape image,
                                           const ScatteringOptions& options) {
  const DetectorPlane plane(poni);
  const std::vector<double> row_edges = poni.detector.edges(0, image[0]);
  const std::vector<double> column_edges = poni.detector.edges(1, image[1]);
  const auto corners_along = [&](double edge) {
    std::vector<Corner> corners(column_edges.size());
    for (std::size_t i = 0; options.splits_pixels && i < corners.size(); ++i) {
      const Position point = plane.at(edge, column_edges[i]);
      corners[i] = {static_cast<float>(plane.radial(point, options.unit.quantity)),
                    options.azimuth_range ? static_cast<float>(std::atan2(point.y, point.x)) : 0};
    }
    return corners;
  };
  std::vector<PixelScattering> pixels;
  pixels.reserve(std::size_t{image[0]} * image[1]);
  std::vector<Corner> lower = corners_along(row_edges.front());
  for (std::size_t row = 0; row < image[0]; ++row) {
    const std::vector<Corner> upper = std::exchange(lower, corners_along(row_edges[row + 1]));
    for (std::size_t column = 0; column < image[1]; ++column) {
      const Position centre = plane.at((row_edges[row] + row_edges[row + 1]) / 2,
                                       (column_edges[column] + column_edges[column + 1]) / 2);
      const std::array four{upper[column], upper[column + 1], lower[column], lower[column + 1]};
      const std::span corners = std::span(four).first(options.splits_pixels ? four.size() : 0);
      const double radial = plane.radial(centre, options.unit.quantity);
      double reach = 0;
      for (const Corner& corner : corners)
        reach = std::max(reach, std::abs(corner.radial - radial));
      pixels.push_back(
          {radial - reach, radial + reach, static_cast<float>(plane.normalization(centre, options)),
           !options.azimuth_range ||
               reaches(*options.azimuth_range, std::atan2(centre.y, centre.x), corners)});
    }
  }
  return pixels;
}

}  // namespace headrace
