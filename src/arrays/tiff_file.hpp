#pragma once

#include <tiffio.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace headrace {

/// An open TIFF file, of which one page is current. libtiff's complaints become InputError, and are
/// never printed. Its global handlers, which another user in the process may have set, stay as is.
class TiffFile {
 public:
  explicit TiffFile(const std::filesystem::path& path);
  TiffFile(TiffFile&&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }

  /// `T` must be the type in which libtiff gives that tag.
  template <typename T>
  [[nodiscard]] T tag(std::uint32_t id, T otherwise) const {
    TIFFGetField(tiff_.get(), id, &otherwise);
    return otherwise;
  }

  /// Returns false at the last page.
  bool next_page();
  /// Fills `to` from the start of a strip or tile, with samples in this machine's byte order.
  void decode(std::uint32_t block, std::span<std::byte> to);

 private:
  [[noreturn]] void refuse() const;

  std::string name_;
  /// The first of each kind since the current operation began.
  std::string error_;
  std::string warning_;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

}  // namespace headrace
