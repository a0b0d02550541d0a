#include "record/npy_file.hpp"

#include <fcntl.h>

#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "memory/gpu.hpp"

namespace headrace {

void check_writable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored))
    reject("{} is a folder; name a file", path.string());
  const auto folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access((std::filesystem::exists(path, ignored) ? path : folder).c_str(), W_OK) != 0) {
    reject("cannot write {}: {}", path.string(), errno_text());
  }
}

void SaveOptions::check() const {
  if (lower_case(path.extension().string()) != ".npy") {
    reject("cannot save to {}: this version writes only .npy files", path.string());
  }
  if (std::error_code ignored; !overwrite && std::filesystem::exists(path, ignored)) {
    reject("{} exists; choose another name, or add --force to overwrite it", path.string());
  }
  check_writable(path);
}

NpyFile::NpyFile(const SaveOptions& options, StreamInfo stream)
    : path_(options.path), stream_(std::move(stream)) {
  options.check();
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (options.overwrite ? O_TRUNC : O_EXCL);
  file_ = FileDescriptor(open(path_.c_str(), flags, 0666));
  if (!file_) reject("cannot create {}: {}", path_.string(), errno_text());
  const std::string empty = header(0);
  write_at(0, std::as_bytes(std::span(empty)));
  size_ = empty.size();
}

std::string NpyFile::header(std::uint64_t frames) const {
  // The count has a fixed width, so that the data never has to move. NumPy's type codes are the
  // first letters of its type names.
  std::string text = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({:20},",
                                 name_of(stream_.dtype).front(), size_of(stream_.dtype), frames);
  for (const std::uint64_t length : stream_.shape) text += fmt::format(" {},", length);
  text += "), }";
  constexpr std::size_t kPreamble = 10;
  text.resize(round_up<std::size_t>(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(text.size() & 0xffU) +
         static_cast<char>(text.size() >> 8U) + text;
}

void NpyFile::write_at(std::uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      fail("cannot write {}: {}; its first {} frames are good", path_.string(), errno_text(),
           format_count(frames_));
    }
    offset += static_cast<std::size_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void NpyFile::append(const std::byte* data, std::size_t frames, MemoryKind memory) {
  const std::size_t bytes = frames * stream_.frame_bytes();
  if (memory == MemoryKind::device) {
    fetched_.resize(std::max(fetched_.size(), bytes));
    gpu::copy(fetched_.data(), data, bytes);
    data = fetched_.data();
  }
  write_at(size_, {data, bytes});
  const std::string grown = header(frames_ + frames);
  write_at(0, std::as_bytes(std::span(grown)));
  size_ += bytes;
  frames_ += frames;
}

}  // namespace headrace
