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

Guess guess_image(const gvsp::Image& image) {
  Guess guess = Guess::of_preset(
      "gvsp",
      fmt::format("GigE Vision, {} x {} pixels of {} bits", image.width, image.height, image.bits),
      {image.height, image.width});
  const std::size_t pixels = std::size_t{image.height} * image.width;
  if (image.bytes == 2 * pixels && image.bits == 16) {
    guess.dtype = DType::uint16;
  } else if (image.bits % 8 == 0 && image.bytes == pixels * image.bits / 8) {
    if (image.bits > 8) guess.shape.push_back(image.bits / 8);
  } else if (image.bytes % image.height == 0) {
    guess.shape.back() = image.bytes / image.height;
  } else {
    guess.shape = {image.bytes};
  }
  guess.shape_comment = "From the camera's leader.";
  if (image.bits == 8) guess.dtype_comment.clear();
  return guess;
}

std::optional<Guess> recognise_gvsp(const Samples& samples) {
  std::map<std::array<std::uint32_t, 3>, gvsp::Image> images;
  ValueCounts<std::array<std::uint32_t, 3>> geometries;
  std::map<std::uint32_t, std::size_t> data_bytes;  // By packet id.
  bool has_chunks = false;
  bool extended = false;
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    const auto header = gvsp::Header::of(sample.head);
    if (!header || header->kind < gvsp::kLeader || header->kind > gvsp::kData) return false;
    if (header->kind == gvsp::kData) data_bytes[header->packet] = sample.size - header->bytes;
    const gvsp::Leader leader = header->leader(sample.head).value_or(gvsp::Leader());
    has_chunks |= leader.payload_type == gvsp::kChunkPayload ||
                  leader.payload_type == gvsp::kExtendedChunkPayload;
    if (const auto& image = leader.image; image && image->bytes > 0 && image->height > 0) {
      const std::array geometry{image->width, image->height, image->pixel_format};
      geometries.add(geometry);
      images.try_emplace(geometry, *image);
    }
    extended = header->bytes == gvsp::kExtendedBytes;
    return true;
  });
  if (packets.empty() || (images.empty() && !has_chunks)) return std::nullopt;
  Guess guess = Guess::of_preset("gvsp", "GigE Vision, chunk data", {0});
  guess.shape_comment = "Guess: all of a block, since the leader does not describe the image.";
  for (const auto& [packet, bytes] : data_bytes) guess.shape.front() += bytes;
  if (!images.empty()) guess = guess_image(images.at(geometries.mode()));
  if (extended) guess.layout.push_back({"extended: true", ""});
  return guess;
}

}  // namespace

PresetType preset_types::gvsp() { return {{"extended"}, read_gvsp, recognise_gvsp}; }

}  // namespace headrace
