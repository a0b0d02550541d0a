#include "control/control_folder.hpp"

#include <unistd.h>

#include <algorithm>

#include "control/commands.hpp"
#include "core/fail.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestFileName = 1024;

void check_file_name(const fs::path& folder, const std::string& name) {
  if (folder.empty()) reject("no request may name a file, as the pipeline has no control.folder");
  if (name.empty() || name.size() > kLongestFileName)
    reject("a file's name must have from 1 to {} bytes, not {}", kLongestFileName, name.size());
  if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; }))
    reject("a file's name may have no control character, such as a NUL or a line break");
  const fs::path path(name);
  if (path.is_absolute() || std::ranges::find(path, "..") != path.end())
    reject("'{}' may lie outside control.folder; give a relative name without `..`", name);
  if (!path.has_filename() || path.filename() == ".") reject("'{}' is a folder; name a file", name);
}

/// Follows `steps` from the folder. Every link is checked as it is met, so the answer tells nothing
/// of what exists outside.
fs::path follow_below(const fs::path& folder, const fs::path& steps, const std::string& name) {
  fs::path path = folder;
  for (const fs::path& step : steps) {
    if (step == ".") continue;
    path /= step;
    std::error_code error;
    if (!fs::is_symlink(path, error)) continue;
    path = fs::canonical(path, error);
    if (error || std::ranges::mismatch(folder, path).in1 != folder.end())
      reject("'{}' has a symbolic link that does not end below control.folder; choose another name",
             name);
  }
  return path;
}

}  // namespace

fs::path file_to_read(const fs::path& folder, const std::string& name) {
  check_file_name(folder, name);
  fs::path path = follow_below(folder, name, name);
  std::error_code error;
  const bool regular = fs::is_regular_file(path, error);
  if (error) reject("cannot read '{}' in control.folder: {}", name, error.message());
  if (!regular) reject("'{}' is not a regular file; name one", name);
  return path;
}

fs::path file_to_write(const fs::path& folder, const std::string& name) {
  check_file_name(folder, name);
  const fs::path steps(name);
  fs::path path = follow_below(folder, steps.parent_path(), name) / steps.filename();
  std::error_code error;
  if (fs::exists(fs::symlink_status(path, error)))
    throw Conflict(fmt::format("'{}' exists, and is never overwritten; choose another name", name));
  if (error != std::errc::no_such_file_or_directory)
    reject("cannot write '{}' in control.folder: {}", name, error.message());
  return path;
}

NewFolders::NewFolders(const fs::path& file) {
  std::error_code error;
  for (fs::path above = file.parent_path(); above.has_relative_path() && !fs::exists(above, error);
       above = above.parent_path())
    made_.push_back(above);
  if (made_.empty()) return;
  fs::create_directories(made_.front(), error);
  if (!error) return;
  remove();
  reject("cannot make the folder {}: {}", made_.front().string(), error.message());
}

void NewFolders::remove() {
  for (const fs::path& folder : made_) rmdir(folder.c_str());
}

}  // namespace headrace
