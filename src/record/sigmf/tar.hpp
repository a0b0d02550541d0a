// As much of the tar format (POSIX.1-2001) as a SigMF archive needs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headrace/types.hpp"
#include "record/locked_file.hpp"

namespace headrace::sigmf::tar {

inline constexpr std::uint64_t kBlock = 512;
/// An archive ends with this many zeros.
inline constexpr std::uint64_t kEndBytes = 2 * kBlock;

/// A header of one block, for a file with a short name.
std::string short_header(const std::string& name, std::uint64_t size);
/// An extended header, for any name and size. Its own length depends only on the name.
std::string header(const std::string& name, std::uint64_t size);

struct Member {
  std::string name;
  ByteRange bytes;
};

/// Lists the regular files of an archive. Throws Error if it is damaged, or has too many.
std::vector<Member> list(const InputFile& archive);

}  // namespace headrace::sigmf::tar
