#include "record/locked_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

/// Takes an fcntl lock, because `flock` would shut out HDF5's readers, which take that kind.
void lock_file(const FileDescriptor& file, const std::filesystem::path& path, short kind) {
  struct flock whole{.l_type = kind, .l_whence = SEEK_SET};
  if (fcntl(file.get(), F_OFD_SETLK, &whole) == 0 || (errno != EAGAIN && errno != EACCES)) return;
  if (fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type == F_RDLCK)
    reject("{} is being replayed, so it cannot be overwritten; choose another name", path.string());
  reject("another process is still recording to {}; wait for it, or choose another name",
         path.string());
}

bool is_linked(const FileDescriptor& file) {
  struct stat status{};
  return fstat(file.get(), &status) != 0 || status.st_nlink > 0;
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path, bool overwrite)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | (overwrite ? 0 : O_EXCL), 0666)) {
  if (!file_) reject("cannot create {}: {}", path_.string(), errno_text());
  lock_file(file_, path_, F_WRLCK);
  if (ftruncate(get(), 0) != 0 && errno != EINVAL)
    reject("cannot empty {}: {}", path_.string(), errno_text());
  has_link_count_ = is_linked(file_);
}

void OutputFile::check_unused(const std::filesystem::path& path) {
  if (const FileDescriptor old(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK)); old)
    lock_file(old, path, F_WRLCK);
}

void OutputFile::check_linked() const {
  if (has_link_count_ && !is_linked(file_))
    fail("{} was deleted or replaced during the run, so its frames are gone", path_.string());
}

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0)
    reject("cannot read {}: {}", path_.string(), errno_text());
  if (!S_ISREG(status.st_mode)) reject("cannot read {}: it is not a regular file", path_.string());
  lock_file(file_, path_, F_RDLCK);
  size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t got = pread(file_.get(), to.data(), to.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) fail("{}", got < 0 ? errno_text() : "it has been cut short");
    offset += static_cast<std::size_t>(got);
    to = to.subspan(static_cast<std::size_t>(got));
  }
}

void InputFile::check_size() const {
  struct stat status{};
  if (fstat(file_.get(), &status) == 0 && std::cmp_less(status.st_size, size_))
    fail("it has been cut short");
}

}  // namespace headrace
