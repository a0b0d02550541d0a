// The keys of `preset: gvsp`, and how `headrace inspect` recognises the format.

#include "presets/gvsp/gvsp.hpp"
#include "presets/gvsp/gvsp_header.hpp"
#include "presets/preset_table.hpp"

namespace headrace {
namespace {

LayoutSpec read_gvsp(const PresetRequest& request) {
  const Setting* extended = request.layout.find("extended");
  return gvsp_layout(request.frame_bytes, extended != nullptr && extended->flag(), request.shape);
}

std::optional<Guess> recognise_gvsp(const Samples& samples) {
  std::optional<gvsp::Image> image;
  bool extended = false;
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    const auto header = gvsp::Header::of(sample.head);
    if (!header || header->kind < gvsp::kLeader || header->kind > gvsp::kData) return false;
    if (!image) image = header->image(sample.head);
    extended = header->bytes == gvsp::kExtendedBytes;
    return true;
  });
  if (packets.empty() || !image || image->bytes == 0) return std::nullopt;
  Guess guess = Guess::of_preset("gvsp",
                                 fmt::format("GigE Vision, {} x {} pixels of {} bits", image->width,
                                             image->height, image->bits),
                                 {image->height, image->width});
  const std::size_t pixels = std::size_t{image->height} * image->width;
  if (image->bytes == 2 * pixels && image->bits == 16) {
    guess.dtype = DType::uint16;
  } else if (image->bits % 8 == 0 && image->bytes == pixels * image->bits / 8) {
    if (image->bits > 8) guess.shape.push_back(image->bits / 8);
  } else if (image->bytes % image->height == 0) {
    guess.shape.back() = image->bytes / image->height;
  } else {
    guess.shape = {image->bytes};
  }
  guess.shape_comment = "From the camera's leader.";
  if (image->bits == 8) guess.dtype_comment.clear();
  if (extended) guess.layout.push_back({"extended: true", ""});
  return guess;
}

}  // namespace

PresetType preset_types::gvsp() { return {{"extended"}, read_gvsp, recognise_gvsp}; }

}  // namespace headrace
