// Turns the pages of a greyscale TIFF file into the planes of an array.
#include <algorithm>
#include <climits>

#include "arrays/readers.hpp"
#include "arrays/tiff_file.hpp"
#include "core/bytes.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxTileBytes = 256 * kMiB;

struct TiffPage {
  std::uint64_t height = 0;
  std::uint64_t width = 0;
  unsigned bits = 0;
  DType dtype = DType::uint8;

  [[nodiscard]] Wide bytes() const { return Wide{height} * width * size_of(dtype); }
  [[nodiscard]] std::string text() const {
    return fmt::format("{} {}-bit {}", shape_text({height, width}), bits, name_of(dtype));
  }
  bool operator==(const TiffPage&) const = default;
};

DType sample_type(const TiffFile& file, unsigned bits) {
  const auto format = file.tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  if (format == SAMPLEFORMAT_COMPLEXINT || format == SAMPLEFORMAT_COMPLEXIEEEFP)
    reject("{} is complex; save real numbers", file.name());
  if (format == SAMPLEFORMAT_UINT && bits > 0 && bits <= 16)
    return bits <= 8 ? DType::uint8 : DType::uint16;
  const char kind = format == SAMPLEFORMAT_IEEEFP ? 'f' : format == SAMPLEFORMAT_INT ? 'i' : 'u';
  for (int index = 0; index <= static_cast<int>(DType::float64); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (name_of(dtype).front() == kind && CHAR_BIT * size_of(dtype) == bits) return dtype;
  }
  reject("{} has samples of {} bits, which is no type of NumPy's; save it with 32 or 64 bits",
         file.name(), bits);
}

TiffPage describe_page(const TiffFile& file) {
  const auto photometric = file.tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
  if (file.tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1) != 1 ||
      (photometric != PHOTOMETRIC_MINISBLACK && photometric != PHOTOMETRIC_MINISWHITE)) {
    reject(
        "{} is a colour image, or has several samples in each pixel; save it as greyscale with a "
        "page for each plane, which in tifffile is photometric=\"minisblack\"",
        file.name());
  }
  if (file.tag<std::uint32_t>(TIFFTAG_IMAGEDEPTH, 1) != 1)
    reject("{} has a volume in one page; save it with a page for each plane", file.name());
  const unsigned bits = file.tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE, 1);
  const TiffPage page{file.tag<std::uint32_t>(TIFFTAG_IMAGELENGTH, 0),
                      file.tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH, 0), bits,
                      sample_type(file, bits)};
  if (page.bytes() == 0) reject("{} has a page without pixels; save it again", file.name());
  return page;
}

/// Calls `visit` while each page is current, except for thumbnails and other reduced copies.
template <typename Visitor>
void for_each_page(TiffFile& file, Visitor visit) {
  std::uint64_t pages = 0;
  do {
    if (++pages > kMaxImagePlanes)
      reject("{} has more than {} pages; save fewer", file.name(), format_count(kMaxImagePlanes));
    if ((file.tag<std::uint32_t>(TIFFTAG_SUBFILETYPE, 0) & FILETYPE_REDUCEDIMAGE) == 0)
      visit(describe_page(file));
  } while (file.next_page());
}

/// Samples that do not fill whole bytes are packed with their most significant bit first.
void copy_samples(const TiffPage& page, const std::byte* from, std::uint64_t count, std::byte* to) {
  const std::size_t width = size_of(page.dtype);
  if (page.bits == CHAR_BIT * width) {
    std::memcpy(to, from, count * width);
    return;
  }
  std::uint32_t window = 0;
  for (unsigned held = 0; count > 0; --count, to += width) {
    for (; held < page.bits; held += CHAR_BIT)
      window = window << CHAR_BIT | std::to_integer<std::uint32_t>(*from++);
    held -= page.bits;
    const std::uint32_t sample = window >> held & ((1U << page.bits) - 1);
    std::memcpy(to, &sample, width);
  }
}

/// A strip is read as a tile that is as wide as the page.
void read_page(TiffFile& file, const TiffPage& page, std::byte* to) {
  std::uint64_t across = page.width;
  std::uint64_t down = file.tag<std::uint32_t>(TIFFTAG_ROWSPERSTRIP, UINT32_MAX);
  if (file.is_tiled()) {
    across = file.tag<std::uint32_t>(TIFFTAG_TILEWIDTH, 0);
    down = file.tag<std::uint32_t>(TIFFTAG_TILELENGTH, 0);
  }
  const auto line_bytes = divide_up<std::uint64_t>(across * page.bits, CHAR_BIT);
  if (across == 0 || down == 0 || (file.is_tiled() && Wide{down} * line_bytes > kMaxTileBytes)) {
    reject("{} has tiles of {}, but a tile must have from 1 byte to {}; save it in strips",
           file.name(), shape_text({down, across}), format_size(kMaxTileBytes));
  }
  std::vector<std::byte> block;
  std::uint32_t index = 0;
  for (std::uint64_t top = 0; top < page.height; top += down) {
    const std::uint64_t lines = std::min(down, page.height - top);
    // Tiles are padded at the page's edges, but the last strip is not.
    block.resize((file.is_tiled() ? down : lines) * line_bytes);
    for (std::uint64_t left = 0; left < page.width; left += across) {
      file.decode(index++, block);
      for (std::uint64_t line = 0; line < lines; ++line) {
        copy_samples(page, &block[line * line_bytes], std::min(across, page.width - left),
                     to + ((top + line) * page.width + left) * size_of(page.dtype));
      }
    }
  }
}

}  // namespace

StoredArray open_tiff(const std::filesystem::path& path) {
  TiffFile file(path);
  TiffPage first;
  std::uint64_t planes = 0;
  for_each_page(file, [&](const TiffPage& page) {
    if (planes++ == 0) first = page;
    if (page != first) {
      reject("{} has a page of {} after one of {}; save pages of one shape and type", file.name(),
             page.text(), first.text());
    }
  });
  if (planes == 0) reject("{} has only thumbnails; save the image itself", file.name());
  const ArrayType type = stack_of(file.name(), planes, {first.dtype, {first.height, first.width}});

  const auto read = [=] {
    TiffFile again(path);
    std::vector<std::byte> bytes(type.size_bytes());
    std::uint64_t done = 0;
    const auto require = [&](bool unchanged) {
      if (!unchanged)
        reject("{} changed while it was read; try again once it is written", again.name());
    };
    for_each_page(again, [&](const TiffPage& page) {
      require(page == first && done < planes);
      read_page(again, page, &bytes[done++ * (bytes.size() / planes)]);
    });
    require(done == planes);
    return bytes;
  };
  return {file.name(), type, false, read};
}

}  // namespace headrace
