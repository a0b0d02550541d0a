#include "presets/gvsp/image_check.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "presets/gvsp/pixel_format.hpp"

namespace headrace::gvsp {
namespace {

constexpr std::size_t kMaxWarnings = 16;

std::string pixel_format_name(std::uint32_t code) {
  const auto format = PixelFormat::of(code);
  return fmt::format("{:#010x}{}", code, format ? ", " + format->name : "");
}

std::string describe(const Image& image) {
  if (image.pixel_format == 0 && image.height == 1)
    return fmt::format("a part of {} bytes that is no image", image.bytes);
  return fmt::format("{} lines of {} pixels in {} bytes (pixel format {})", image.height,
                     image.width, image.bytes, pixel_format_name(image.pixel_format));
}

bool same_kind(const Image& one, const Image& other) {
  return one.width == other.width && one.height == other.height &&
         one.pixel_format == other.pixel_format && one.bytes == other.bytes;
}

}  // namespace

ImageCheck::Fit ImageCheck::fit(const Image& image) const {
  if (image.bytes != bytes_) return Fit::none;
  // An image may be declared as bytes or as a list of pixels, and its lines may have several axes.
  bool whole_lines = shape_.size() < 2 || image.height == 1;
  std::uint64_t outer = 1;
  for (std::size_t axis = 0; axis + 1 < shape_.size(); ++axis) {
    if (shape_[axis] == image.height && shape_[axis + 1] == image.width) return Fit::exact;
    outer *= shape_[axis];
    whole_lines |= outer == image.height || shape_[0] == std::uint64_t{image.height} * image.width;
  }
  const auto long_axes = std::ranges::count_if(shape_, [](std::uint64_t size) { return size > 1; });
  return whole_lines || long_axes < 2 ? Fit::whole_lines : Fit::none;
}

std::optional<std::uint64_t> ImageCheck::lines() const {
  constexpr std::uint64_t kMostChannels = 4;
  const bool plain = shape_.size() == 2 || (shape_.size() == 3 && shape_[2] <= kMostChannels);
  if (!plain || std::min(shape_[0], shape_[1]) <= kMostChannels) return std::nullopt;
  return shape_[0];
}

bool ImageCheck::takes_chunks(const Leader& leader) const {
  return leader.has_chunks && leader.image && shape_.size() == 1 && leader.image->bytes < bytes_ &&
         leader.payload_type != kImagePayload;
}

void ImageCheck::warn_once(const std::string& message) {
  if (warnings_.size() == kMaxWarnings || std::ranges::count(warnings_, message) > 0) return;
  warnings_.push_back(message);
  log::warn("{}{}", message,
            warnings_.size() < kMaxWarnings ? "" : ". Further changes get no warning");
}

bool ImageCheck::admits(const Leader& leader, std::uint16_t tile) {
  const std::scoped_lock lock(mutex_);
  auto admitted = admitted_.find(tile);
  if (leader.lacks_part) {
    warn_once(
        "the camera sends blocks without the part that layout.part names, or by default without "
        "an image. They are left out; `headrace inspect` lists the parts in a capture");
    return false;
  }
  if (!leader.image) {
    if (admitted == admitted_.end() || leader.payload_type == kChunkPayload) return true;
    warn_once(fmt::format(
        "the camera sends blocks of payload type {} in place of images. They are left out",
        leader.payload_type));
    return false;
  }
  const Image& image = *leader.image;
  const Fit fits = fit(image);
  if (admitted == admitted_.end() && fits != Fit::none)
    admitted = admitted_.emplace(tile, image).first;
  if (fits == Fit::none || (!same_kind(image, admitted->second) && fits <= fit(admitted->second))) {
    if (std::exchange(refused_, image) == image) return false;
    const std::string other_parts =
        leader.origin.part
            ? fmt::format(". That is part {} of the block; layout.part chooses another",
                          *leader.origin.part)
            : "";
    warn_once(fits == Fit::none
                  ? fmt::format("the camera announces {}, which frame.shape and frame.dtype must "
                                "match. Such images are left out{}",
                                describe(image), other_parts)
                  : fmt::format("the camera announces {}, but began with {}. Such images are left "
                                "out; to receive them, start the relay again",
                                describe(image), describe(admitted->second)));
    return false;
  }
  const Image before = std::exchange(admitted->second, image);
  if (!same_kind(image, before)) {
    warn_once(
        fmt::format("the camera announces {}, which fits frame.shape better than the {} of "
                    "the frames so far. Only the new kind is received from now on",
                    describe(image), describe(before)));
  } else if (before != image && !std::exchange(warned_of_move_, true)) {
    log::warn(
        "the camera's region has moved from x {}, y {} to x {}, y {}. Its images are still frames; "
        "to know each one's place, set layout.keep: [x_offset, y_offset]",
        before.x_offset, before.y_offset, image.x_offset, image.y_offset);
  }
  return true;
}

}  // namespace headrace::gvsp
