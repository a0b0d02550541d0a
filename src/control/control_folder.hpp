// Keeps the files that requests name below `control.folder`.
//
// `folder` is `ControlOptions::folder`. A name is relative, and has no `..` and no control
// character. A symbolic link is followed only if it ends below the folder.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace headrace {

/// Returns the path, without links, of a regular file. Throws InputError.
std::filesystem::path file_to_read(const std::filesystem::path& folder, const std::string& name);

/// Returns the path, without links, of a file that does not exist yet. It makes no folder. Throws
/// Conflict if anything has that name, and otherwise InputError.
std::filesystem::path file_to_write(const std::filesystem::path& folder, const std::string& name);

/// Makes the folders that a file needs. The destructor removes those that are still empty unless
/// `keep` was called, so that a refused request leaves nothing behind.
class NewFolders {
 public:
  /// An empty path needs none. Throws InputError.
  explicit NewFolders(const std::filesystem::path& file);
  NewFolders(NewFolders&&) = delete;
  ~NewFolders() { remove(); }

  void keep() { made_.clear(); }

 private:
  void remove();

  std::vector<std::filesystem::path> made_;  // The deepest comes first.
};

}  // namespace headrace
