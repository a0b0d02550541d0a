#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "record/frame_store.hpp"
#include "record/locked_file.hpp"
#include "record/metadata_file.hpp"

namespace headrace {

/// Reads the lines of a sidecar, or of `recv --metadata` of any release. All methods throw Error.
class MetadataReader {
 public:
  /// `array` is what the .npy file itself says of its frames. `part` is where the lines are, if the
  /// file has more.
  MetadataReader(const std::filesystem::path& path, const StreamInfo& array,
                 std::optional<std::uint64_t> relay, std::optional<ByteRange> part = {});

  [[nodiscard]] const FrameStore::Contents& contents() const { return contents_; }
  /// Whether the lines have their frames' checksums, as a sidecar's do.
  [[nodiscard]] bool has_checksums() const { return has_checksums_; }
  [[nodiscard]] std::string name() const { return file_.path().string(); }
  /// Fills in all but the frame's index. Returns false at the end.
  bool next(StoredFrame& frame);
  void rewind();
  /// As the latest line says.
  [[nodiscard]] std::uint64_t gap_at_end(std::uint64_t relay) const {
    return relay < gaps_at_end_.size() ? gaps_at_end_[relay] : 0;
  }
  [[nodiscard]] const std::vector<StoredEvent>& events_at_end() const { return events_at_end_; }

 private:
  template <typename Work>
  void naming_the_line(const Work& work) const;
  std::optional<std::string_view> next_line();
  void describe(const nlohmann::ordered_json& line);
  void take_relay_of(const nlohmann::ordered_json& line);
  void take_end_of(const nlohmann::ordered_json& line);
  bool match(std::string_view line, StoredFrame& frame) const;
  void parse(const nlohmann::ordered_json& line, StoredFrame& frame);

  InputFile file_;
  ByteRange part_;
  FrameStore::Contents contents_;
  bool has_checksums_ = false;
  /// It is false if the only line describes a recording without frames.
  bool has_frames_ = true;
  std::uint64_t relay_ = 0;
  MetadataLabels labels_;
  std::vector<std::uint64_t> gaps_at_end_;
  std::vector<StoredEvent> events_at_end_;
  /// The text from the file that ends at `read_`, and of which `used_` bytes have been given out.
  std::string text_;
  std::size_t used_ = 0;
  std::uint64_t read_ = 0;
  std::uint64_t lines_ = 0;
};

}  // namespace headrace
