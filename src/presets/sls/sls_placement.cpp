#include "presets/sls/sls_placement.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/fail.hpp"

namespace headrace::sls {

Placement::Placement(std::uint32_t frame_bytes, const SlsOptions& options)
    : columns_(std::max(options.columns, 1U)), first_packet_(options.first_packet) {
  const std::uint32_t parts = std::max(options.rows, 1U) * columns_;
  if (frame_bytes % parts != 0)
    reject("a frame of {} bytes has no {} equal parts; check layout.parts", frame_bytes, parts);
  part_bytes_ = frame_bytes / parts;
  const std::vector<std::uint64_t>& shape = options.shape;
  if (options.rows == 0 || shape.empty()) return;

  const std::size_t element_bytes =
      frame_bytes / std::reduce(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies<>());
  const Detector* detector = nullptr;
  if (shape.size() == 2 && shape[0] % options.rows == 0 && shape[1] % columns_ == 0)
    detector = detector_with_part(shape[0] / options.rows, shape[1] / columns_, element_bytes);
  if (detector != nullptr && (columns_ > 1 || detector->flips_even_rows)) {
    tiled_ = detector;
    lines_ = static_cast<std::uint32_t>(shape[0] / options.rows);
    line_bytes_ = part_bytes_ / lines_;
    grid_ = {options.rows, columns_, std::gcd(columns_, detector->parts_across), true};
  } else if (columns_ == 1) {
    grid_ = {options.rows};
  }

  // The frame's lines may also be those of single parts, which are then stacked.
  if (detector == nullptr || detector == &kEiger)
    detector = detector_with_part(1, shape.back(), element_bytes);
  if (detector == nullptr || detector == &kEiger) return;
  if (!grid_ && part_bytes_ % (shape.back() * element_bytes) == 0) grid_ = {options.rows, columns_};
  // A partial readout is centred on the module. With two ports, it therefore has the last packets
  // of one half and the first packets of the other.
  if (options.rows > 1 && part_bytes_ % detector->payload == 0 &&
      std::uint64_t{first_packet_} + part_bytes_ / detector->payload ==
          detector->packets_in_half()) {
    halved_ = detector;
  }
}

void Placement::tile(std::uint32_t row, std::uint32_t column, std::uint32_t offset,
                     std::uint32_t size, std::vector<ParsedHeader::Segment>& segments) const {
  const bool flipped = is_flipped(row);
  std::uint32_t line = offset / line_bytes_;
  for (std::uint32_t start = offset % line_bytes_; size > 0; start = 0, ++line) {
    const std::uint32_t taken = std::min(size, line_bytes_ - start);
    const std::uint32_t target = flipped ? lines_ - 1 - line : line;
    segments.push_back({taken, (target * columns_ + column) * line_bytes_ + start});
    size -= taken;
  }
}

}  // namespace headrace::sls
