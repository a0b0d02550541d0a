#include "record/hdf5/frame_chunks.hpp"

#include <algorithm>

#include "core/compressed_frame.hpp"
#include "record/hdf5/hdf5_objects.hpp"
#include "record/hdf5/hdf5_type.hpp"
#include "record/recorded_stream.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kPlainChunkBytes = 1 * kMiB;

Hdf5Handle frame_storage(const StreamInfo& stream) {
  Hdf5Handle storage(H5Pcreate(H5P_DATASET_CREATE));
  if (!is_compressed(stream)) return storage;
  // The filter's values are its version in two parts, the element's size, the block's size (0 for
  // the default) and the codec (2 for LZ4). If the library has found the filter's plugin, that puts
  // the first three in front of what it is given.
  const auto element = static_cast<unsigned>(size_of(stream.dtype));
  const std::vector<unsigned> values = H5Zfilter_avail(kBitshuffleFilter) > 0
                                           ? std::vector{0U, 2U}
                                           : std::vector{0U, 4U, element, 0U, 2U};
  // An optional filter need not be present.
  succeeded(
      H5Pset_filter(storage, kBitshuffleFilter, H5Z_FLAG_OPTIONAL, values.size(), values.data()));
  return storage;
}

void add_copy(std::vector<PayloadCopy>& copies, const PayloadCopy& copy) {
  if (!copies.empty()) {
    PayloadCopy& last = copies.back();
    if (last.file == copy.file && last.offset + last.bytes == copy.offset &&
        last.from + last.bytes == copy.from) {
      last.bytes += copy.bytes;
      return;
    }
  }
  copies.push_back(copy);
}

}  // namespace

FrameChunks::FrameChunks(Hdf5Driver& driver, hid_t group, const StreamInfo& stream,
                         std::uint64_t most_frames)
    : driver_(driver),
      compressed_(is_compressed(stream)),
      shape_(stream.shape),
      frame_bytes_(ArrayType{stored_type_of(stream.dtype), shape_}.size_bytes()),
      frames_per_chunk_(std::clamp<std::uint64_t>(
          compressed_ ? 1 : kPlainChunkBytes / std::max<std::uint64_t>(frame_bytes_, 1), 1,
          most_frames)),
      dataset_(growing_dataset(group, "data", hdf5_type(stored_type_of(stream.dtype)), shape_,
                               frames_per_chunk_, frame_storage(stream))) {}

const std::byte* FrameChunks::place(const std::byte* data, std::span<const FrameInfo> frames,
                                    std::vector<PayloadCopy>& copies) {
  while (!frames.empty()) {
    // A compressed frame is copied with its padding, so that a batch is one copy.
    const std::uint64_t each = compressed_ ? frames.front().size : frame_bytes_;
    const std::uint64_t used = placed_ % frames_per_chunk_;
    if (used == 0) {
      const std::uint64_t bytes = frames_per_chunk_ * each;
      chunk_offset_ = driver_.set_aside(bytes);
      unindexed_.push_back(
          {placed_, {chunk_offset_, compressed_ ? chunk_bytes_of(frames.front()) : bytes}});
    }
    const std::uint64_t count = std::min<std::uint64_t>(frames.size(), frames_per_chunk_ - used);
    add_copy(copies, {driver_.file(), chunk_offset_ + used * each, data, count * each});
    data += count * each;
    placed_ += count;
    frames = frames.subspan(count);
  }
  return data;
}

void FrameChunks::index() {
  succeeded(H5Dset_extent(dataset_, with_rows(placed_, shape_).data()));
  std::vector<hsize_t> corner(1 + shape_.size());
  for (const Chunk& chunk : unindexed_) {
    corner.front() = chunk.first_frame;
    driver_.adopt_chunk(dataset_, corner, chunk.place);
  }
  unindexed_.clear();
}

}  // namespace headrace
