#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "record/hdf5/hdf5_driver.hpp"
#include "record/payload_writers.hpp"

namespace headrace {

/// The id of the HDF5 filter for bitshuffle and LZ4.
inline constexpr H5Z_filter_t kBitshuffleFilter = 32008;

/// A dataset of dense frames, plain or compressed, whose bytes do not pass through HDF5. They are
/// copied to space that the driver sets aside, and the library is only told where that is. The
/// caller holds the Hdf5Lock, except during the copies.
class FrameChunks {
 public:
  /// Creates the dataset `data`, which will have `most_frames` at most.
  FrameChunks(Hdf5Driver& driver, hid_t group, const StreamInfo& stream, std::uint64_t most_frames);

  /// Sets space aside for frames that lie back to back at `data`, as they are to be stored. Adds
  /// the copies that fill it, and returns the end of the frames.
  const std::byte* place(const std::byte* data, std::span<const FrameInfo> frames,
                         std::vector<PayloadCopy>& copies);
  /// Adds the frames that have been placed to the dataset. They must be copied before the commit.
  void index();

  /// Those that have been placed.
  [[nodiscard]] std::uint64_t frames() const { return placed_; }
  [[nodiscard]] hid_t id() const { return dataset_; }

 private:
  struct Chunk {
    std::uint64_t first_frame = 0;
    ByteRange place;
  };

  Hdf5Driver& driver_;
  bool compressed_;
  std::vector<std::uint64_t> shape_;
  std::uint64_t frame_bytes_;
  std::uint64_t frames_per_chunk_;
  Hdf5Handle dataset_;
  std::uint64_t placed_ = 0;
  /// Where the latest chunk begins.
  std::uint64_t chunk_offset_ = 0;
  std::vector<Chunk> unindexed_;
};

}  // namespace headrace
