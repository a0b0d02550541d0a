#include "stream2/frame_format.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "codec/bslz4.hpp"
#include "codec/lz4_chunk.hpp"
#include "core/compressed_frame.hpp"
#include "stream2/format.hpp"

namespace headrace::stream2 {
namespace {

std::string type_misfit(const ArrayType& given, const ArrayType& planned) {
  if (given == planned) return "";
  return fmt::format(
      "its pixels are [{}] {}, but this relay was planned for [{}] {}; restart the relay for them, "
      "or change the detector's settings back",
      fmt::join(given.shape, ", "), name_of(given.dtype), fmt::join(planned.shape, ", "),
      name_of(planned.dtype));
}

std::string channel_misfit(const std::vector<std::string>& given, const FrameFormat& format) {
  const auto is_given = [&](const auto& name) { return std::ranges::count(given, name) > 0; };
  if (given.size() >= format.channels && std::ranges::all_of(format.names, is_given)) return "";
  return fmt::format(
      "it has the channels {}, but this relay takes {}; see source.channel", given,
      format.names.empty() ? std::to_string(format.channels) : fmt::format("{}", format.names));
}

}  // namespace

StreamInfo FrameFormat::stream() const {
  StreamInfo stream{.dtype = image.dtype,
                    .shape = image.shape,
                    .fields = {kFieldNames.begin(), kFieldNames.end()},
                    // A detector gives masked pixels and the gaps between modules the top value.
                    .marks_invalid = true};
  if (channels > 1) stream.shape.insert(stream.shape.begin(), channels);
  if (compressed) describe_as_compressed(stream);
  return stream;
}

std::size_t FrameFormat::most_bytes() const {
  return compressed ? bslz4::most_bytes(plain_bytes()) : plain_bytes();
}

std::size_t FrameFormat::most_bytes(const Image& one) const {
  const Bytes chunk = ready_chunk(one);
  return chunk.empty() ? most_bytes() : round_up<std::size_t>(chunk.size(), 16);
}

std::string FrameFormat::misfit(const Start& start) const {
  std::string why = type_misfit({start.dtype.value_or(image.dtype), start.shape}, image);
  return why.empty() && !start.channels.empty() ? channel_misfit(start.channels, *this) : why;
}

std::string FrameFormat::misfit(const Image& one) const {
  for (std::size_t index = 0; index < channels; ++index) {
    const Channel* const found = channel(one, index);
    if (found == nullptr) {
      std::vector<std::string> given;
      given.reserve(one.channels.size());
      for (const Channel& other : one.channels) given.push_back(other.name);
      return channel_misfit(given, *this);
    }
    if (found->type != image) return type_misfit(found->type, image);
  }
  return "";
}

const Channel* FrameFormat::channel(const Image& one, std::size_t index) const {
  if (names.empty()) return index < one.channels.size() ? &one.channels[index] : nullptr;
  const auto found = std::ranges::find(one.channels, names[index], &Channel::name);
  return found == one.channels.end() ? nullptr : &*found;
}

Bytes FrameFormat::ready_chunk(const Image& one) const {
  const Channel& first = *channel(one, 0);
  const bool ready = compressed && channels == 1 && first.codec == Channel::Codec::bslz4 &&
                     first.element_bytes == size_of(image.dtype) &&
                     first.data.size() <= most_bytes();
  return ready ? first.data : Bytes();
}

void FrameFormat::write_plain(const Image& one, std::byte* to) const {
  for (std::size_t index = 0; index < channels; ++index) {
    const Channel& from = *channel(one, index);
    const std::span pixels(to + index * image.size_bytes(), image.size_bytes());
    switch (from.codec) {
      case Channel::Codec::none:
        std::ranges::copy(from.data, pixels.begin());
        break;
      case Channel::Codec::bslz4:
        bslz4::decompress(from.data, from.element_bytes, pixels);
        break;
      case Channel::Codec::lz4:
        lz4::decompress(from.data, pixels);
        break;
    }
  }
}

void FrameFormat::write(const Image& one, std::byte* to, FrameInfo& frame,
                        std::vector<std::byte>& scratch) const {
  if (!compressed) {
    frame.size = plain_bytes();
    return write_plain(one, to);
  }
  if (const Bytes chunk = ready_chunk(one); !chunk.empty()) {
    std::ranges::copy(chunk, to);
    lay_out_compressed(frame, chunk.size());
  } else {
    scratch.resize(plain_bytes());
    write_plain(one, scratch.data());
    lay_out_compressed(frame, bslz4::compress(scratch, size_of(image.dtype), {to, most_bytes()}));
  }
  std::fill(to + chunk_bytes_of(frame), to + frame.size, std::byte{0});
}

}  // namespace headrace::stream2
