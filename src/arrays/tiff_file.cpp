#include "arrays/tiff_file.hpp"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <new>

#include "arrays/readers.hpp"

namespace headrace {
namespace {

int keep_first_message(TIFF*, void* kept, const char*, const char* format,
                       va_list values) noexcept {
  if (auto& message = *static_cast<std::string*>(kept); message.empty()) {
    std::array<char, 256> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    message = text.data();
    std::ranges::replace(message, '\n', ' ');
  }
  return 1;  // This keeps the message from the global handlers.
}

}  // namespace

TiffFile::TiffFile(const std::filesystem::path& path) : name_(path.string()) {
  const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
      TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_first_message, &error_);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep_first_message, &warning_);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), static_cast<tmsize_t>(kMaxImageBytes));
  // `m` turns memory mapping off, under which a file that shrinks would end the process.
  tiff_.reset(TIFFOpenExt(path.c_str(), "rm", options.get()));
  if (!tiff_) refuse();
}

bool TiffFile::next_page() {
  // TIFFReadDirectory gives the same result for a damaged page as for the end of the file.
  if (TIFFLastDirectory(tiff_.get()) != 0) return false;
  error_.clear();
  warning_.clear();
  if (TIFFReadDirectory(tiff_.get()) == 0) refuse();
  return true;
}

void TiffFile::decode(std::uint32_t block, std::span<std::byte> to) {
  const auto compression = tag<std::uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE);
  error_.clear();
  warning_.clear();
  errno = 0;
  const auto read = is_tiled() ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  const bool filled = read(tiff_.get(), block, to.data(), std::ssize(to)) == std::ssize(to);
  // The packages replace the libraries of some codecs with stand-ins that set ENOSYS.
  if (!filled && (errno == ENOSYS || TIFFIsCODECConfigured(compression) == 0)) {
    const TIFFCodec* const codec = TIFFFindCODEC(compression);
    reject(
        "{} has the compression {}, which the libtiff of this build lacks; save it with Deflate, "
        "LZW or no compression",
        name_, codec != nullptr ? codec->name : std::to_string(compression));
  }
  // Most codecs only warn when they make up for damaged data. LZW warns of an old, valid variant.
  if (!filled || !error_.empty() || (!warning_.empty() && compression != COMPRESSION_LZW)) refuse();
}

void TiffFile::refuse() const {
  const std::string& cause = error_.empty() ? warning_ : error_;
  reject("{} is damaged or not a TIFF file{}{}; copy or save it again", name_,
         cause.empty() ? "" : ": ", cause);
}

}  // namespace headrace
