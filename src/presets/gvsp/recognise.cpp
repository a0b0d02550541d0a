#include "presets/gvsp/recognise.hpp"

#include <fmt/ranges.h>

#include "presets/gvsp/gvsp_header.hpp"
#include "presets/gvsp/pixel_format.hpp"

namespace headrace::gvsp {
namespace {

/// Only samples that were found to be GVSP are given to this.
Header header_of(const Sample* sample) { return Header::of(sample->head).value_or(Header()); }

std::string summary_of(const Image& image) {
  const auto format = PixelFormat::of(image.pixel_format);
  return fmt::format("{} x {} pixels of {} bits ({})", image.width, image.height, image.bits,
                     format ? format->name : fmt::format("{:#010x}", image.pixel_format));
}

/// Adds the stages that turn a frame of bytes into the image's pixels.
void add_unpacking(const Image& image, const PixelFormat& format, Guess& guess) {
  guess.dtype_comment = "The pixels arrive packed, and `convert` unpacks them.";
  guess.stages.push_back({fmt::format("- {{type: convert, from: uint{}, packing: {}, dtype: {}}}",
                                      format.sample_bits, format.packing, name_of(format.dtype)),
                          format.name});
  if (guess.shape.size() == 1) {
    guess.stages.push_back(
        {fmt::format("- {{type: reshape, shape: [{}, {}]}}", image.height, image.width),
         "The lines do not end on whole bytes."});
  }
}

Guess guess_image(const Image& image) {
  Guess guess = Guess::of_preset("gvsp", "GigE Vision, " + summary_of(image), {image.bytes});
  guess.shape_comment = "From the camera's leader.";
  const std::uint64_t line_bits = std::uint64_t{image.width} * image.bits;
  const bool padded = 8 * image.bytes != line_bits * image.height;
  if (image.bytes % image.height == 0 && (padded || line_bits % 8 == 0))
    guess.shape = {image.height, image.bytes / image.height};
  const auto format = PixelFormat::of(image.pixel_format);
  if (padded) {
    guess.dtype_comment = "These are the image's bytes, with their padding.";
  } else if (!format) {
    if (image.bits % 8 == 0) guess.shape = {image.height, image.width};
    if (image.bits == 16) guess.dtype = DType::uint16;
    if (image.bits % 8 == 0 && image.bits > 16) guess.shape.push_back(image.bits / 8);
  } else if (!format->packing.empty()) {
    add_unpacking(image, *format, guess);
  } else {
    guess.shape = {image.height, image.width};
    if (format->channels > 1)
      guess.shape.insert(format->planar ? guess.shape.begin() : guess.shape.end(),
                         format->channels);
    guess.dtype = format->dtype;
    guess.dtype_comment = format->name.starts_with("Bayer")
                              ? format->name + ": each pixel has one colour of the mosaic."
                              : format->name;
  }
  return guess;
}

/// Says which part the frames are, and what the others hold.
void add_parts(const Samples& packets, const Sample* leader, std::uint8_t chosen, Guess& guess) {
  const std::vector<Part> parts = header_of(leader).parts(leader->head);
  guess.summary += fmt::format(" in part {} of a multi-part block", chosen);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i == chosen) continue;
    guess.summary +=
        fmt::format("; part {} has {}", i,
                    Part::has_pixels(parts[i].type)
                        ? summary_of(parts[i].image)
                        : fmt::format("{} bytes of data type {}", parts[i].bytes, parts[i].type));
  }
  if (parts.size() > 1)
    guess.layout.push_back({fmt::format("part: {}", chosen), "Guess: the first image is wanted."});
  std::size_t others = 0;
  std::size_t all = 0;
  for (const Sample* packet : packets) {
    const Header header = header_of(packet);
    all += packet->size;
    if (header.kind == kPartData && PartHeader::of(&packet->head[header.bytes]).part != chosen)
      others += packet->size;
  }
  guess.other_data = fraction(others, all);
}

/// The data of the first block that has all its packets, or nothing.
std::vector<std::byte> first_whole_block(const Samples& packets) {
  std::map<std::pair<Flow, std::uint64_t>, std::map<std::uint32_t, Bytes>> blocks;
  for (const Sample* packet : packets) {
    const Header header = header_of(packet);
    auto& pieces = blocks[{packet->flow, header.block}];
    if (header.kind == kData && header.packet != 0)
      pieces[header.packet] = Bytes(packet->head).subspan(header.bytes);
    if (header.kind != kTrailer || pieces.empty() || pieces.size() + 1 != header.packet) continue;
    std::vector<std::byte> data;
    for (const auto& [number, piece] : pieces) data.insert(data.end(), piece.begin(), piece.end());
    return data;
  }
  return {};
}

/// Each chunk is followed by its id and its length, so a block is read from its end. Returns
/// nothing unless the lengths lead exactly to its start.
std::optional<Bytes> largest_chunk(Bytes block, std::endian order) {
  constexpr std::size_t kTagBytes = 8;
  Bytes largest;
  while (block.size() >= kTagBytes) {
    const auto big = load_big<std::uint32_t>(block.last(4).data());
    const std::uint32_t length = order == std::endian::big ? big : __builtin_bswap32(big);
    block = block.first(block.size() - kTagBytes);
    if (length > block.size()) return std::nullopt;
    if (length >= largest.size()) largest = block.last(length);
    block = block.first(block.size() - length);
  }
  return block.empty() && !largest.empty() ? std::optional(largest) : std::nullopt;
}

Guess guess_chunks(const Samples& packets) {
  Guess whole = Guess::of_preset("gvsp", "GigE Vision, chunk data", {0});
  whole.shape_comment = "Guess: all of a block, since the leader does not describe the image.";
  std::map<std::uint32_t, std::size_t> data_bytes;  // By packet id.
  for (const Sample* packet : packets) {
    if (const Header header = header_of(packet); header.kind == kData)
      data_bytes[header.packet] = packet->size - header.bytes;
  }
  for (const auto& [number, bytes] : data_bytes) whole.shape.front() += bytes;

  const std::vector<std::byte> block = first_whole_block(packets);
  auto chunk = largest_chunk(block, std::endian::big);
  if (!chunk) chunk = largest_chunk(block, std::endian::little);
  if (!chunk) return whole;
  Guess guess = Guess::of_preset(
      "gvsp", fmt::format("{}, whose largest chunk has {} bytes", whole.summary, chunk->size()),
      {chunk->size()});
  guess.shape_comment = "Guess: the largest chunk is the image. No leader gives its width.";
  if (const auto at = chunk->data() - block.data(); at != 0)
    guess.layout.push_back({fmt::format("chunk_at: {}", at), "Other chunks come first."});
  guess.other_data = 1 - fraction(chunk->size(), block.size());
  guess.fallbacks.push_back(whole);
  return guess;
}

}  // namespace

std::optional<Guess> recognise(const Samples& samples) {
  const Samples packets = matching_majority(samples, [](const Sample& sample) {
    const auto header = Header::of(sample.head);
    if (header && header->kind == kPartData)
      return sample.size > header->bytes + PartHeader::kBytes;
    return header && header->kind >= kLeader && header->kind <= kData;
  });
  using ImageKind = std::array<std::uint32_t, 3>;
  std::map<ImageKind, std::tuple<const Sample*, Image, Origin>> leaders;
  ValueCounts<ImageKind> kinds;
  bool has_chunks = false;
  for (const Sample* packet : packets) {
    const Leader leader = header_of(packet).leader(packet->head).value_or(Leader());
    has_chunks |=
        leader.payload_type == kChunkPayload || leader.payload_type == kExtendedChunkPayload;
    if (const auto& image = leader.image; image && image->bytes > 0 && image->height > 0) {
      const ImageKind kind{image->width, image->height, image->pixel_format};
      kinds.add(kind);
      leaders.try_emplace(kind, packet, *image, leader.origin);
    }
  }
  if (leaders.empty() && !has_chunks) return std::nullopt;

  const auto [leader, image, origin] =
      leaders.empty() ? decltype(leaders)::mapped_type() : leaders.at(kinds.mode());
  Guess guess = leaders.empty() ? guess_chunks(packets) : guess_image(image);
  const auto finish = [&, leader = leader, part = origin.part](Guess& reading) {
    if (part) add_parts(packets, leader, *part, reading);
    if (header_of(packets.back()).bytes == kExtendedBytes)
      reading.layout.push_back({"extended: true", ""});
  };
  finish(guess);
  std::ranges::for_each(guess.fallbacks, finish);
  return guess;
}

}  // namespace headrace::gvsp
