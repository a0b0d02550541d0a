#include "presets/sls/sls_detector.hpp"

#include <array>

namespace headrace::sls {
namespace {

struct Depth {
  const Detector* detector;
  std::uint32_t bits;
  DType dtype;

  [[nodiscard]] std::uint64_t line_bytes() const { return detector->width * bits / 8; }
};

constexpr std::array kDepths{
    Depth{&kEiger, 4, DType::uint8},    Depth{&kEiger, 8, DType::uint8},
    Depth{&kEiger, 12, DType::uint8},   Depth{&kEiger, 16, DType::uint16},
    Depth{&kEiger, 32, DType::uint32},  Depth{&kJungfrau, 16, DType::uint16},
    Depth{&kMoench, 16, DType::uint16},
};

}  // namespace

std::optional<Image> image_of(const Readout& readout) {
  const std::uint64_t part_bytes = std::uint64_t{readout.packets} * readout.payload;
  std::optional<Image> partial;
  for (const Depth& depth : kDepths) {
    const Detector& detector = *depth.detector;
    const std::uint64_t lines = part_bytes / depth.line_bytes();
    if (detector.type != readout.type || part_bytes % depth.line_bytes() != 0 ||
        lines > detector.most_lines) {
      continue;
    }
    const std::uint64_t width = readout.columns * depth.line_bytes() / size_of(depth.dtype);
    Image image{detector.name, {depth.dtype, {readout.rows * lines, width}}, depth.bits};
    if (lines == detector.most_lines) return image;
    if (!partial && depth.bits >= 16) partial = std::move(image);
  }
  return partial;
}

const Detector* detector_with_part(std::uint64_t lines, std::uint64_t width,
                                   std::size_t element_bytes) {
  for (const Depth& depth : kDepths) {
    if (element_bytes == size_of(depth.dtype) && width * element_bytes == depth.line_bytes() &&
        lines <= depth.detector->most_lines) {
      return depth.detector;
    }
  }
  return nullptr;
}

}  // namespace headrace::sls
