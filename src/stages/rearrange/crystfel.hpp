// CrystFEL's geometry files, as crystfel_geometry(5) describes them.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace headrace {

/// A rectangle of a frame's pixels, and where it lies in the plane across the beam.
struct Panel {
  /// In pixels, as y and then x.
  using Vector = std::array<double, 2>;
  /// One axis of the data: a frame's indices along it, and the direction in which they run.
  struct Axis {
    std::uint32_t first = 0;
    std::uint32_t count = 0;
    Vector step{};
  };

  std::string name;
  /// The indices along the data's earlier axes, such as a module's number.
  std::vector<std::uint32_t> module;
  Axis slow;
  Axis fast;
  /// The outer corner of the first pixel.
  Vector corner{};
};

struct CrystfelGeometry {
  std::vector<Panel> panels;
  /// Whether the file also declares bad pixels.
  bool masks = false;
};

/// Throws InputError, as for more than 4,096 panels.
CrystfelGeometry read_crystfel(const std::filesystem::path& path);

}  // namespace headrace
