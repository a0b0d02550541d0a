#include "record/locked_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <random>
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

[[noreturn]] void fail_to_create(const std::filesystem::path& path) {
  if (errno == EEXIST)
    throw FileExists(fmt::format("{} exists; choose another name", path.string()));
  reject("cannot create {}: {}", path.string(), errno_text());
}

std::shared_ptr<const FileDescriptor> open_folder_of(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  FileDescriptor opened(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!opened) fail_to_create(path);
  return std::make_shared<const FileDescriptor>(std::move(opened));
}

bool are_one_file(const FileDescriptor& one, const FileDescriptor& other) {
  struct stat first{};
  struct stat second{};
  return fstat(one.get(), &first) == 0 && fstat(other.get(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

bool is_taken(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

OutputFile::OutputFile(std::filesystem::path path, bool overwrite)
    : path_(std::move(path)),
      folder_(open_folder_of(path_)),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | (overwrite ? 0 : O_EXCL), 0666)) {
  if (!file_) fail_to_create(path_);
  lock_file(file_, path_, F_WRLCK);
  if (ftruncate(get(), 0) != 0 && errno != EINVAL)
    reject("cannot empty {}: {}", path_.string(), errno_text());
  has_link_count_ = is_linked(file_);
}

OutputFile::OutputFile(std::filesystem::path path, std::shared_ptr<const FileDescriptor> folder)
    : path_(std::move(path)), folder_(std::move(folder)), named_(false) {
  // Only /proc lets a process without privileges name such a file.
  if (access("/proc/self/fd", X_OK) == 0)
    file_ = FileDescriptor(openat(folder_->get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
  if (!file_) {
    temporary_ = fmt::format(".headrace-{:08x}.tmp", std::random_device()());
    file_ = FileDescriptor(
        openat(folder_->get(), temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  if (!file_) fail_to_create(path_);
}

OutputFile OutputFile::unnamed(std::filesystem::path path, bool overwrite) {
  struct stat old{};
  const bool replaces = overwrite && lstat(path.c_str(), &old) == 0;
  if (replaces) {
    check_unused(path);
    if (!S_ISREG(old.st_mode) || unlink(path.c_str()) != 0) return {std::move(path), true};
  }
  auto folder = open_folder_of(path);
  OutputFile file(std::move(path), std::move(folder));
  if (replaces) fchmod(file.get(), old.st_mode & 0777U);
  return file;
}

OutputFile OutputFile::unnamed_sibling(const std::string& name) const {
  return {path_.parent_path() / name, folder_};
}

OutputFile::~OutputFile() {
  if (file_ && !temporary_.empty()) unlinkat(folder_->get(), temporary_.c_str(), 0);
}

void OutputFile::publish() {
  if (named_) return;
  const int folder = folder_->get();
  const std::string name = path_.filename();
  lock_file(file_, path_, F_WRLCK);
  // Neither call replaces a file, or follows a link that has the name. NFS has only the second.
  if (temporary_.empty() ||
      renameat2(folder, temporary_.c_str(), folder, name.c_str(), RENAME_NOREPLACE) != 0) {
    const std::string from =
        temporary_.empty() ? fmt::format("/proc/self/fd/{}", get()) : temporary_;
    if (linkat(folder, from.c_str(), folder, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_to_create(path_);
  }
  named_ = true;
  // Tools such as inotifywait and lsof give the name by which a file was opened.
  const FileDescriptor by_name(openat(folder, name.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  if (are_one_file(by_name, file_) && dup3(by_name.get(), get(), O_CLOEXEC) >= 0)
    lock_file(file_, path_, F_WRLCK);
  if (!temporary_.empty()) unlinkat(folder, std::exchange(temporary_, {}).c_str(), 0);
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
