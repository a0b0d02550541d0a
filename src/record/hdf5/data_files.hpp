#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "record/hdf5/frame_chunks.hpp"
#include "record/recording.hpp"

namespace headrace {

/// The files that hold the frames of a master file, and the virtual dataset that joins them.
/// docs/design/parallel-writes.md explains why the master is right at every moment. The caller
/// holds the Hdf5Lock.
class DataFiles {
 public:
  /// Makes the dataset `data` of the master.
  struct Master {
    const OutputFile& file;
    hid_t group;
    /// Gives a new `data` its attributes.
    std::function<void(hid_t)> describe;
  };

  /// The data files of an earlier recording of that name.
  static std::vector<std::filesystem::path> existing(const std::filesystem::path& master);

  /// Each data file gets `token`, which ties it to this master.
  DataFiles(Master master, const StreamInfo& stream, std::uint64_t frames_per_file,
            std::string token);

  /// Whether enough files are open, so that `place` takes nothing more until the next commit.
  [[nodiscard]] bool crowded() const;
  /// As FrameChunks::place, for as many frames as fit into one file. It removes them from `frames`.
  const std::byte* place(const std::byte* data, std::span<const FrameInfo>& frames,
                         std::vector<PayloadCopy>& copies);
  /// Makes each open file long enough for its copies.
  void extend();
  void index();
  /// Makes the frames readable, in order, and closes the files that are full. The master must be
  /// committed first.
  void commit();
  /// Drops the frames that are not committed, and fixes the master's length. The caller then
  /// commits the master.
  void close();

  [[nodiscard]] std::uint64_t committed() const { return committed_; }

 private:
  struct File {
    File(OutputFile unnamed, const DataFiles& all, std::uint64_t first_frame);
    File(File&&) = delete;
    ~File() { driver.abandon(); }

    OutputFile output;
    Hdf5Driver driver{output.get()};
    Hdf5Handle file{driver.create_file()};
    Hdf5Handle group;
    FrameChunks frames;
    std::uint64_t committed = 0;
  };

  [[nodiscard]] std::string name_of_file(std::uint64_t index) const;
  void add_file();
  /// Replaces the master's dataset by one that has the committed frames, and whatever the files up
  /// to `open_until` may come to hold.
  void map(std::uint64_t open_until);

  Master master_;
  const StreamInfo& stream_;
  std::uint64_t frames_per_file_;
  std::string token_;
  std::deque<File> open_;
  std::uint64_t created_ = 0;
  std::uint64_t mapped_ = 0;
  std::uint64_t committed_ = 0;
};

}  // namespace headrace
