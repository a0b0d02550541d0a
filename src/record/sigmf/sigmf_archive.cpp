// A .sigmf archive while it grows. Each box begins with its tar header:
//
//   | samples | unused | metadata | end |
//
// Samples grow into `unused`, which is mostly a hole, and its header moves on in front of them. One
// write of that header also switches to a new copy of the metadata, further on. Closing moves the
// metadata up to the samples, and adds the lines of frames.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "core/fail.hpp"
#include "record/sigmf/container.hpp"
#include "record/sigmf/file_names.hpp"
#include "record/sigmf/tar.hpp"

namespace headrace::sigmf {
namespace {

/// Members lie in a folder with the recording's name. A name of dots would lead out of it.
std::string stem_in_archive(const std::filesystem::path& path) {
  const std::string stem = path.stem();
  return fmt::format("{0}/{0}",
                     stem.find_first_not_of('.') == std::string::npos ? "samples" : stem);
}

class Archive final : public Container {
 public:
  Archive(int file, const std::filesystem::path& path, const std::string& metadata)
      : file_(file), stem_(stem_in_archive(path)), start_(data_header(0).size()) {
    put(file_, 0, data_header(0));
    move_metadata(metadata, 0);
  }

  void append(Bytes samples, std::uint64_t /*step_bytes*/) override {
    const std::uint64_t size = size_ + samples.size();
    if (end_of(size) + tar::kBlock > tail_) {
      const std::uint64_t spare = std::min<std::uint64_t>(size / 4, kGiB) + 4 * metadata_size_;
      move_metadata(read_back(file_, metadata_at(), metadata_size_), end_of(size) + spare);
    }
    // The bytes that go where the header of `unused` is now are written last. Only between these
    // last two writes does the archive have wrong samples, and those are not yet confirmed.
    const std::uint64_t at = start_ + size_;
    const Bytes first = samples.first(std::min(samples.size(), end_of(size_) + tar::kBlock - at));
    put(file_, at + first.size(), samples.subspan(first.size()));
    if (end_of(size) == end_of(size_)) {
      put(file_, at, first);
      return set_size(size);
    }
    put(file_, end_of(size), unused_header(size));
    set_size(size);
    put(file_, at, first);
  }

  void replace_metadata(const std::string& text) override { move_metadata(text, 0); }

  void patch_metadata(const MetadataText::Patch& patch) override {
    put(file_, metadata_at() + patch.offset, patch.text);
  }

  bool close(std::uint64_t sample_bytes, const std::string& metadata,
             const OutputFile* lines) override {
    if (sample_bytes != size_) cut_to(sample_bytes);
    struct stat status{};
    const bool has_lines = lines != nullptr && fstat(lines->get(), &status) == 0;
    const auto line_bytes = static_cast<std::uint64_t>(status.st_size);
    std::string text = meta_header(metadata.size()) + metadata;
    text.resize(round_up(text.size(), tar::kBlock));
    if (has_lines) text += tar::header(stem_ + kDataExtension + kLinesExtension, line_bytes);
    const std::uint64_t at = end_of(size_);
    const std::uint64_t lines_end = at + text.size() + line_bytes;
    const std::uint64_t end = round_up(lines_end, tar::kBlock) + tar::kEndBytes;
    if (end > tail_) move_metadata(metadata, end);

    put(file_, at + tar::kBlock, text.substr(tar::kBlock));
    for (std::uint64_t done = 0; has_lines && done < line_bytes; done += kMiB) {
      put(file_, at + text.size() + done,
          read_back(lines->get(), done, std::min<std::uint64_t>(kMiB, line_bytes - done)));
    }
    put(file_, lines_end, std::string(end - lines_end, '\0'));
    put(file_, start_ + size_, std::string(at - start_ - size_, '\0'));
    put(file_, at, text.substr(0, tar::kBlock));
    resize(file_, end);
    return has_lines;
  }

 private:
  static std::string read_back(int file, std::uint64_t offset, std::uint64_t size) {
    std::string text(size, '\0');
    if (pread(file, text.data(), size, static_cast<off_t>(offset)) != std::ssize(text))
      fail("it has been cut short, or cannot be read back");
    return text;
  }

  /// Where the header after so many bytes of samples lies.
  [[nodiscard]] std::uint64_t end_of(std::uint64_t size) const {
    return start_ + round_up(size, tar::kBlock);
  }
  [[nodiscard]] std::string data_header(std::uint64_t size) const {
    return tar::header(stem_ + kDataExtension, size);
  }
  [[nodiscard]] std::string meta_header(std::uint64_t size) const {
    return tar::header(stem_ + kMetaExtension, size);
  }
  [[nodiscard]] std::string unused_header(std::uint64_t size) const {
    return tar::short_header("unused", tail_ - end_of(size) - tar::kBlock);
  }
  /// Both extensions have the same length, and so have their headers.
  [[nodiscard]] std::uint64_t metadata_at() const { return tail_ + start_; }

  /// The header lies within the file's first page, so it changes in one step.
  void set_size(std::uint64_t size) {
    put(file_, 0, data_header(size));
    size_ = size;
  }

  void cut_to(std::uint64_t size) {
    if (end_of(size) != end_of(size_)) put(file_, end_of(size), unused_header(size));
    set_size(size);
  }

  /// Writes the metadata beyond both the archive's end and `least`, and then switches to it.
  void move_metadata(const std::string& text, std::uint64_t least) {
    const std::uint64_t from = std::max({least, end_, end_of(size_)}) + tar::kBlock;
    const std::uint64_t tail = round_up<std::uint64_t>(from + start_, MetadataText::kPage) - start_;
    std::string bytes = meta_header(text.size()) + text;
    bytes.resize(round_up(bytes.size(), tar::kBlock) + tar::kEndBytes);
    put(file_, tail, bytes);
    put(file_, end_of(size_), tar::short_header("unused", tail - end_of(size_) - tar::kBlock));
    tail_ = tail;
    end_ = tail + bytes.size();
    metadata_size_ = text.size();
  }

  int file_;
  std::string stem_;
  /// Where the samples begin, and how many bytes they have.
  std::uint64_t start_;
  std::uint64_t size_ = 0;
  /// Where the metadata's header begins, and where the archive ends.
  std::uint64_t tail_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t metadata_size_ = 0;
};

}  // namespace

std::unique_ptr<Container> make_archive(int file, const std::filesystem::path& path,
                                        const std::string& metadata) {
  return std::make_unique<Archive>(file, path, metadata);
}

}  // namespace headrace::sigmf
