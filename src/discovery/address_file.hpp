#pragma once

#include <filesystem>

#include "core/file_descriptor.hpp"
#include "discovery/host_port.hpp"

namespace headrace {

/// A file that holds one line, a relay's address, for as long as this object lives.
class AddressFile {
 public:
  /// Throws InputError if the file cannot be written, or if it exists and is neither empty nor an
  /// address.
  static void check(const std::filesystem::path& path);

  /// Checks the path, and then makes the whole file appear in one step.
  AddressFile(std::filesystem::path path, const HostPort& address);
  AddressFile(AddressFile&&) = delete;
  /// Removes the file, unless another relay has replaced it.
  ~AddressFile();

 private:
  std::filesystem::path path_;
  /// It stays open so that no later file can have the same inode.
  FileDescriptor file_;
};

}  // namespace headrace
