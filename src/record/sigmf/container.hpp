#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "core/bytes.hpp"
#include "record/locked_file.hpp"
#include "record/sigmf/metadata_text.hpp"

namespace headrace::sigmf {

/// Where a recording's samples and metadata lie. Other programs can read it whenever the writer
/// stops, and its methods keep it so when they throw Error with the cause of a failed write.
class Container {
 public:
  virtual ~Container() = default;

  /// One sample time of all channels has `step_bytes`.
  virtual void append(Bytes samples, std::uint64_t step_bytes) = 0;
  virtual void replace_metadata(const std::string& text) = 0;
  virtual void patch_metadata(const MetadataText::Patch& patch) = 0;
  /// Gives the file its final form, with only the first `sample_bytes`. `lines` is the sidecar, or
  /// null. Returns whether the container has taken the lines in.
  virtual bool close(std::uint64_t sample_bytes, const std::string& metadata,
                     const OutputFile* lines) = 0;
};

/// `file` is the open, empty file at `path`. It must outlive the container.
std::unique_ptr<Container> make_archive(int file, const std::filesystem::path& path,
                                        const std::string& metadata);
std::unique_ptr<Container> make_pair(int file, const std::filesystem::path& path, bool overwrite,
                                     const std::string& metadata);

/// These two throw Error with the cause alone.
void put(int file, std::uint64_t offset, Bytes bytes);
void resize(int file, std::uint64_t size);

inline void put(int file, std::uint64_t offset, const std::string& text) {
  put(file, offset, std::as_bytes(std::span(text)));
}

}  // namespace headrace::sigmf
