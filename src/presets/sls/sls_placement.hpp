#pragma once

#include <vector>

#include "presets/sls/sls.hpp"
#include "presets/sls/sls_detector.hpp"

namespace headrace::sls {

/// Where the parts of a detector go in a frame. Each row of parts fills one band of the frame.
/// Within its band, a part is either a tile or one range of bytes.
class Placement {
 public:
  /// Throws InputError if the frame cannot be divided into those parts.
  Placement(std::uint32_t frame_bytes, const SlsOptions& options);

  [[nodiscard]] std::uint32_t part_bytes() const { return part_bytes_; }
  [[nodiscard]] std::uint32_t line_bytes() const { return line_bytes_; }
  [[nodiscard]] std::uint32_t band_bytes() const { return part_bytes_ * columns_; }
  /// The detector whose parts are tiled, or null if stacking gives the same frame or the frame is
  /// no detector's image. Only the packets can say whether they are from this detector.
  [[nodiscard]] const Detector* tiled() const { return tiled_; }
  /// The detector for which the frame is tiled or its packets are numbered, or null.
  [[nodiscard]] const Detector* detector() const { return tiled_ != nullptr ? tiled_ : halved_; }
  [[nodiscard]] const std::optional<PartGrid>& grid() const { return grid_; }

  /// The lowest packet number in a part of the detector's row `row`.
  [[nodiscard]] std::uint32_t first_packet(std::uint32_t row) const {
    return halved_ != nullptr && row % 2 == 1 ? 0 : first_packet_;
  }
  /// Whether a tile in the detector's row `row` sends its last line first.
  [[nodiscard]] bool is_flipped(std::uint32_t row) const {
    return tiled_->flips_even_rows && row % 2 == 0;
  }
  /// Appends where in its band each line of a payload goes. `row` is the detector's, and `column`
  /// is the frame's. The payload must lie within its part.
  void tile(std::uint32_t row, std::uint32_t column, std::uint32_t offset, std::uint32_t size,
            std::vector<ParsedHeader::Segment>& segments) const;

 private:
  std::uint32_t columns_;
  std::uint32_t first_packet_;
  std::uint32_t part_bytes_ = 0;
  std::uint32_t line_bytes_ = 0;
  std::uint32_t lines_ = 0;
  const Detector* tiled_ = nullptr;
  const Detector* halved_ = nullptr;  // Set for a partial readout through two ports.
  std::optional<PartGrid> grid_;
};

}  // namespace headrace::sls
