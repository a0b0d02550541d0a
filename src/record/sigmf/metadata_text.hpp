#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/units.hpp"

namespace headrace::sigmf {

/// The JSON of a growing .sigmf-meta file. While it grows, each of its two lists is followed by
/// spaces, and new entries overwrite those. A kill interrupts a write only between pages, and no
/// entry crosses one, so the file is always valid.
class MetadataText {
 public:
  enum class List : std::uint8_t { captures, annotations };

  /// The text must begin at a multiple of this in its file.
  static constexpr std::size_t kPage = 4 * kKiB;
  /// The most that the entries may have together.
  static constexpr std::size_t kMostBytes = 32 * kMiB;

  struct Patch {
    std::uint64_t offset;
    std::string text;
  };

  void set_global(std::string object);
  /// `object` is JSON on one line.
  void add(List list, const std::string& object);
  [[nodiscard]] bool full() const;

  /// What to write over the last `with_room` to bring it up to date, if that can be done.
  std::optional<std::vector<Patch>> patches();
  std::string with_room();
  /// Notes that the samples which the entries so far describe are in the file.
  void confirm();
  /// The final text, with only the confirmed entries.
  [[nodiscard]] std::string finished() const;

 private:
  struct Entries {
    std::string text;
    std::size_t confirmed = 0;
    /// How much of the text is in the file, and where the spaces after it begin and end.
    std::size_t written = 0;
    std::uint64_t room = 0;
    std::uint64_t room_end = 0;
  };

  std::string global_;
  bool global_is_written_ = false;
  std::array<Entries, 2> lists_;
};

}  // namespace headrace::sigmf
