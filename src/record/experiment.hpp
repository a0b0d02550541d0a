#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// What NXmx says of an experiment, as far as the metadata and the stages tell it. Nothing is
/// guessed. docs/nexus.md lists the keys.
struct Experiment {
  struct Rotation {
    std::array<double, 3> axis;
    /// In degrees.
    double start;
    double increment;
  };

  /// JSON objects. A value in a later one counts before one in an earlier, whatever its key.
  struct Metadata {
    /// `record.metadata`.
    std::string of_relay = "{}";
    /// From the start of an acquisition. A detector's own settings in it count last of all.
    std::string of_event = "{}";
    /// From the request that made the file.
    std::string of_file = "{}";

    bool operator==(const Metadata&) const = default;
  };

  /// Throws InputError if a known key has an impossible value.
  static Experiment of(const Metadata& metadata, const StreamInfo& stream);
  /// The keys without which DIALS cannot import the file, and that have no value.
  [[nodiscard]] std::vector<std::string_view> lacking() const;

  /// A text is empty if it is unknown.
  std::string title, sample, instrument, source, detector, serial_number, sensor_material, units;
  /// In ångströms.
  std::optional<double> wavelength;
  /// In metres.
  std::optional<double> distance, sensor_thickness, x_pixel_size, y_pixel_size;
  /// In pixels.
  std::optional<double> beam_center_x, beam_center_y;
  /// In seconds.
  std::optional<double> count_time, frame_time;
  /// In kelvins.
  std::optional<double> temperature;
  std::optional<double> saturation_value;
  std::optional<Rotation> rotation;
};

}  // namespace headrace
