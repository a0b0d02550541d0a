#include "discovery/address_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>
#include <random>

#include "core/fail.hpp"

namespace headrace {
namespace {

bool holds_an_address_or_nothing(const std::filesystem::path& path) try {
  std::string text(512, '\0');
  std::ifstream file(path);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.eof()) return false;
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.ends_with('\n')) text.pop_back();
  if (!text.empty()) HostPort::parse(text);
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

void AddressFile::check(const std::filesystem::path& path) {
  if (struct stat old{}; lstat(path.c_str(), &old) == 0) {
    if (!S_ISREG(old.st_mode))
      reject("{} is a folder, a link or a device; name a plain file", path.string());
    if (!holds_an_address_or_nothing(path))
      reject("{} exists and is not an address file; remove it, or name another", path.string());
  } else if (errno != ENOENT) {
    reject("cannot write {}: {}", path.string(), errno_text());
  }
  if (access((path.parent_path() / ".").c_str(), W_OK) != 0)
    reject("cannot write in the folder of {}: {}", path.string(), errno_text());
}

AddressFile::AddressFile(std::filesystem::path path, const HostPort& address)
    : path_(std::move(path)) {
  check(path_);
  const std::string line = address.text() + "\n";
  const std::filesystem::path draft =
      path_.parent_path() / fmt::format(".headrace-address-{:08x}", std::random_device()());
  file_ = FileDescriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  // The sync is for network file systems, where others see only what has reached the server.
  if (!file_ || write(file_.get(), line.data(), line.size()) != std::ssize(line) ||
      fdatasync(file_.get()) != 0 || rename(draft.c_str(), path_.c_str()) != 0) {
    const std::string why = errno_text();
    if (file_) unlink(draft.c_str());
    reject("cannot write {}: {}", path_.string(), why);
  }
}

AddressFile::~AddressFile() {
  struct stat own{};
  struct stat named{};
  if (fstat(file_.get(), &own) == 0 && lstat(path_.c_str(), &named) == 0 &&
      own.st_dev == named.st_dev && own.st_ino == named.st_ino) {
    unlink(path_.c_str());
  }
}

}  // namespace headrace
