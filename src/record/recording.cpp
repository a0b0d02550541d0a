#include "record/recording.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <utility>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/units.hpp"
#include "memory/gpu.hpp"
#include "memory/trace.hpp"
#include "record/format_table.hpp"

namespace headrace {
namespace {

/// Takes an fcntl lock, because `flock` would shut out HDF5's readers, which take that kind. On a
/// file system without locks, the file stays unprotected.
void lock_against_writers(const FileDescriptor& file, const std::filesystem::path& path) {
  const struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file.get(), F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES))
    reject("another process is still recording to {}; wait for it, or choose another name",
           path.string());
}

bool is_linked(const FileDescriptor& file) {
  struct stat status{};
  return fstat(file.get(), &status) != 0 || status.st_nlink > 0;
}

}  // namespace

void check_writable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored))
    reject("{} is a folder; name a file", path.string());
  const auto folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access((std::filesystem::exists(path, ignored) ? path : folder).c_str(), W_OK) != 0) {
    reject("cannot write {}: {}", path.string(), errno_text());
  }
}

int write_all_at(int file, std::uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return errno;
    offset += static_cast<std::size_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return 0;
}

void SaveOptions::check() const {
  if (const RecordingFormat format = format_of(path); format.check != nullptr) format.check(path);
  if (std::error_code ignored; !overwrite && std::filesystem::exists(path, ignored)) {
    reject("{} exists; choose another name, or add --force to overwrite it", path.string());
  }
  check_writable(path);
  if (const FileDescriptor old(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK)); old)
    lock_against_writers(old, path);
}

std::unique_ptr<Recording> Recording::create(const SaveOptions& options, const StreamInfo& stream) {
  return format_of(options.path).create(options, stream);
}

Recording::Recording(const SaveOptions& options, StreamInfo described)
    : path_(options.path), stream_(std::move(described)) {
  options.check();
  const int flags = O_RDWR | O_CREAT | O_CLOEXEC | (options.overwrite ? 0 : O_EXCL);
  file_ = FileDescriptor(open(path_.c_str(), flags, 0666));
  if (!file_) reject("cannot create {}: {}", path_.string(), errno_text());
  lock_against_writers(file_, path_);
  if (ftruncate(file(), 0) != 0 && errno != EINVAL)
    reject("cannot empty {}: {}", path_.string(), errno_text());
  has_link_count_ = is_linked(file_);
}

void Recording::append(const std::byte* data, std::span<const FrameInfo> frames, MemoryKind memory,
                       std::size_t relay) {
  const TraceRange range("save");
  if (has_link_count_ && !is_linked(file_))
    fail("{} was deleted or replaced during the run, so its frames are gone", path_.string());
  const std::size_t bytes = FrameSpan(frames).bytes();
  if (memory == MemoryKind::device && bytes > 0) {
    fetched_.resize(std::max(fetched_.size(), bytes));
    gpu::copy(fetched_.data(), data, bytes);
    data = fetched_.data();
  }
  write(data, frames, relay);
}

DType Recording::stored_type() const {
  return stream_.dtype == DType::bfloat16 ? DType::float32 : stream_.dtype;
}

Bytes Recording::as_stored(Bytes values) {
  if (stream_.dtype != DType::bfloat16) return values;
  widened_.resize(values.size() / sizeof(BFloat));
  for (std::size_t i = 0; i < widened_.size(); ++i)
    widened_[i] = static_cast<float>(BFloat{load<std::uint16_t>(&values[i * sizeof(BFloat)])});
  return std::as_bytes(std::span(widened_));
}

void Recording::fail_to_write(const std::string& cause) const {
  fail("cannot write {}: {}; its first {} frames are good", path_.string(), cause,
       format_count(stored_frames_));
}

}  // namespace headrace
