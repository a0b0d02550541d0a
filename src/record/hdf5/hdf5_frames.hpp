#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "record/hdf5/hdf5_rows.hpp"
#include "record/locked_file.hpp"

namespace headrace {

/// Opens a recording, or one of its data files, to read. The caller holds the Hdf5Lock.
Hdf5Handle open_recording(const std::filesystem::path& path);

/// A recording's `data`, in the file itself or in its data files. It opens those on its own, one at
/// a time, because HDF5 would keep them all open, and would read one that is missing as zeros. The
/// caller holds the Hdf5Lock while it makes or destroys one. All methods throw Error.
class Hdf5Frames {
 public:
  Hdf5Frames(const InputFile& recording, hid_t file);

  /// Gives the type and shape of the whole.
  [[nodiscard]] const Hdf5Rows& dataset() const { return whole_; }
  void read(std::uint64_t first, std::uint64_t count, std::span<std::byte> to);
  /// These two are for compressed frames.
  std::uint64_t chunk_bytes(std::uint64_t frame);
  void read_chunk(std::uint64_t frame, std::span<std::byte> to);

 private:
  struct DataFile {
    explicit DataFile(const std::filesystem::path& path)
        : input(path), file(open_recording(path)) {}

    InputFile input;
    Hdf5Handle file;
    Hdf5Rows frames{file, "/entry/data/data"};
  };
  /// Where a frame is, and how many that file has from there on.
  struct Place {
    const InputFile& input;
    const Hdf5Rows& frames;
    std::uint64_t row;
    std::uint64_t rest;
  };

  void find_data_files(hid_t file);
  void open_data_file(std::uint64_t index);
  Place find(std::uint64_t frame);

  const InputFile& recording_;
  Hdf5Rows whole_;
  /// It is 0 if the frames are in the recording's own file.
  std::uint64_t frames_per_file_ = 0;
  std::string token_;
  std::vector<std::filesystem::path> paths_;
  std::unique_ptr<DataFile> open_;
  std::uint64_t open_index_ = 0;
};

}  // namespace headrace
