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
  for (const Depth& depth : kDepths) {
    const Detector& detector = *depth.detector;
    if (detector.type != readout.type || part_bytes % depth.line_bytes() != 0) continue;
    const std::uint64_t lines = part_bytes / depth.line_bytes();
    if (lines > detector.most_lines || (&detector == &kEiger && lines < detector.most_lines))
      continue;
    const std::uint64_t width = readout.columns * depth.line_bytes() / size_of(depth.dtype);
    return Image{detector.name, {depth.dtype, {readout.rows * lines, width}}, depth.bits};
  }
  return std::nullopt;
}

const Detector* detector_with_image(const ArrayType& frame, std::uint32_t rows,
                                    std::uint32_t columns) {
  if (frame.shape.size() != 2 || rows == 0 || frame.shape[0] % rows != 0) return nullptr;
  for (const Depth& depth : kDepths) {
    if (size_of(frame.dtype) == size_of(depth.dtype) &&
        frame.shape[1] * size_of(frame.dtype) == columns * depth.line_bytes() &&
        frame.shape[0] / rows <= depth.detector->most_lines) {
      return depth.detector;
    }
  }
  return nullptr;
}

}  // namespace headrace::sls
