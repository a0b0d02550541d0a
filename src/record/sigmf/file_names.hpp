#pragma once

#include <filesystem>

#include "core/names.hpp"

namespace headrace::sigmf {

inline constexpr const char* kArchiveExtension = ".sigmf";
inline constexpr const char* kMetaExtension = ".sigmf-meta";
inline constexpr const char* kDataExtension = ".sigmf-data";
/// What follows the name of the samples' file in that of its lines of frames.
inline constexpr const char* kLinesExtension = ".jsonl";

inline bool names_archive(const std::filesystem::path& path) {
  return lower_case(path.extension().string()) == kArchiveExtension;
}

/// The file of a pair that has this extension, given the name of either.
inline std::filesystem::path of_pair(std::filesystem::path path, const char* extension) {
  return path.replace_extension(extension);
}

}  // namespace headrace::sigmf
