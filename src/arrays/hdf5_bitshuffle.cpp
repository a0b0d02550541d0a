#include "arrays/hdf5_bitshuffle.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "arrays/hdf5_memory_file.hpp"
#include "arrays/readers.hpp"
#include "codec/bit_planes.hpp"
#include "codec/bslz4.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxShuffledChunks = std::uint64_t{1} << 20U;

struct Bitshuffle {
  std::size_t element_bytes = 0;
  std::size_t block_elements = 0;
  bool has_lz4 = false;
  /// Whether HDF5's own shuffle of bytes comes first, which the copy then keeps.
  bool follows_shuffle = false;

  /// The bit that a chunk's filter mask has if the chunk was stored without bitshuffle.
  [[nodiscard]] std::uint32_t skipped_bit() const { return follows_shuffle ? 2 : 1; }
};

std::optional<Bitshuffle> bitshuffle_of(hid_t storage) {
  constexpr H5Z_filter_t kFilter = 32008;
  constexpr unsigned kNoCodec = 0;
  constexpr unsigned kLz4 = 2;
  // The filter's version in two parts, the element's size, a block's elements, and the codec.
  std::array<unsigned, 5> values{};
  const auto filter = [&](unsigned index) {
    values = {};
    std::size_t count = values.size();
    return H5Pget_filter2(storage, index, nullptr, &count, values.data(), 0, nullptr, nullptr);
  };
  const unsigned last = filter(0) == H5Z_FILTER_SHUFFLE ? 1 : 0;
  if (std::cmp_not_equal(H5Pget_nfilters(storage), last + 1) || filter(last) != kFilter)
    return std::nullopt;
  const auto [major, minor, element, block, codec] = values;
  if (!std::has_single_bit(element) || element > bslz4::kMaxElementBytes || block % 8 != 0 ||
      (codec != kNoCodec && codec != kLz4))
    return std::nullopt;
  return Bitshuffle{element, block != 0 ? block : bslz4::kBlockBytes / element, codec == kLz4,
                    last == 1};
}

/// Without LZ4, a chunk has no header, and its blocks have no sizes.
void decode_chunk(const Bitshuffle& filter, Bytes stored, std::span<std::byte> to) {
  const std::size_t width = filter.element_bytes;
  if (filter.has_lz4) return bslz4::decompress(stored, width, to);
  if (stored.size() != to.size()) fail("it has {} bytes instead of {}", stored.size(), to.size());
  while (const std::size_t count = std::min(filter.block_elements, to.size() / width / 8 * 8)) {
    bslz4::from_bit_planes(stored.data(), to.data(), count, width);
    stored = stored.subspan(count * width);
    to = to.subspan(count * width);
  }
  std::ranges::copy(stored, to.begin());
}

/// The corners of a dataset's chunks.
class ChunkGrid {
 public:
  ChunkGrid(hid_t space, hid_t storage)
      : lengths_(static_cast<std::size_t>(std::max(H5Sget_simple_extent_ndims(space), 0))),
        chunk_(lengths_.size()) {
    H5Sget_simple_extent_dims(space, lengths_.data(), nullptr);
    H5Pget_chunk(storage, static_cast<int>(chunk_.size()), chunk_.data());
  }

  [[nodiscard]] const std::vector<hsize_t>& chunk() const { return chunk_; }
  [[nodiscard]] std::uint64_t count() const {
    std::vector<std::uint64_t> counts(chunk_.size());
    for (std::size_t axis = 0; axis < chunk_.size(); ++axis) counts[axis] = count_along(axis);
    return saturated_product(counts);
  }
  [[nodiscard]] std::vector<hsize_t> corner(std::uint64_t index) const {
    std::vector<hsize_t> place(chunk_.size());
    for (std::size_t axis = chunk_.size(); axis-- > 0; index /= count_along(axis))
      place[axis] = index % count_along(axis) * chunk_[axis];
    return place;
  }

 private:
  [[nodiscard]] std::uint64_t count_along(std::size_t axis) const {
    return divide_up(lengths_[axis], std::max<hsize_t>(chunk_[axis], 1));
  }

  std::vector<hsize_t> lengths_;
  std::vector<hsize_t> chunk_;
};

/// Creates an empty dataset in memory that is like this one, but for bitshuffle.
Hdf5Handle create_copy(hid_t dataset, const Bitshuffle& filter, const ChunkGrid& grid) {
  const Hdf5Handle type(H5Tcopy(dataset));
  const Hdf5Handle storage(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(storage, static_cast<int>(grid.chunk().size()), grid.chunk().data());
  if (filter.follows_shuffle) H5Pset_shuffle(storage);
  std::vector<std::byte> fill(H5Tget_size(type));
  if (H5Pget_fill_value(Hdf5Handle(H5Dget_create_plist(dataset)), type, fill.data()) >= 0)
    H5Pset_fill_value(storage, type, fill.data());
  const Hdf5Handle file = create_memory_file();
  const Hdf5Handle space(H5Dget_space(dataset));
  Hdf5Handle copy(H5Dcreate_anon(file, type, space, storage, H5P_DEFAULT));
  if (!copy.valid()) fail("{}", hdf5_cause());
  return copy;
}

void copy_chunks(hid_t dataset, hid_t copy, const Bitshuffle& filter, const ChunkGrid& grid,
                 std::size_t chunk_bytes) {
  hsize_t left = 0;
  if (H5Dget_num_chunks(dataset, Hdf5Handle(H5Dget_space(dataset)), &left) < 0)
    fail("its chunks cannot be counted");
  std::vector<std::byte> stored;
  std::vector<std::byte> plain(chunk_bytes);
  for (std::uint64_t index = 0, count = grid.count(); index < count; ++index) {
    const std::vector<hsize_t> corner = grid.corner(index);
    hsize_t bytes = 0;
    // A chunk that was never written has the fill value. `left` tells that from a damaged index.
    if (H5Dget_chunk_storage_size(dataset, corner.data(), &bytes) < 0 || bytes == 0) continue;
    --left;
    // Even noise in the smallest blocks stays below this.
    if (bytes > 2 * chunk_bytes + kKiB) fail("a chunk has {} bytes, which is too many", bytes);
    stored.resize(bytes);
    std::uint32_t skipped = 0;
    if (H5Dread_chunk(dataset, H5P_DEFAULT, corner.data(), &skipped, stored.data()) < 0)
      fail("{}", hdf5_cause());
    if ((skipped & filter.skipped_bit()) == 0) {
      decode_chunk(filter, stored, plain);
    } else if (bytes == chunk_bytes) {
      std::swap(stored, plain);
    } else {
      fail("a chunk has {} bytes instead of {}", bytes, chunk_bytes);
    }
    skipped &= filter.skipped_bit() - 1;
    if (H5Dwrite_chunk(copy, H5P_DEFAULT, skipped, corner.data(), chunk_bytes, plain.data()) < 0)
      fail("{}", hdf5_cause());
  }
  if (left != 0) fail("some of its chunks cannot be found");
}

}  // namespace

Hdf5Handle without_bitshuffle(hid_t dataset, const std::string& name) {
  const Hdf5Handle storage(H5Dget_create_plist(dataset));
  const std::optional<Bitshuffle> filter = bitshuffle_of(storage);
  if (!filter) return Hdf5Handle(H5I_INVALID_HID);
  const ChunkGrid grid(Hdf5Handle(H5Dget_space(dataset)), storage);
  std::vector<std::uint64_t> factors(grid.chunk().begin(), grid.chunk().end());
  factors.push_back(H5Tget_size(Hdf5Handle(H5Dget_type(dataset))));
  const std::uint64_t chunk_bytes = saturated_product(factors);
  if (grid.count() > kMaxShuffledChunks ||
      Wide{std::max<std::uint64_t>(grid.count(), 1)} * chunk_bytes > kMaxImageBytes) {
    reject(
        "{} is too large: with bitshuffle, a dataset may have {} chunks and {}; save a part of it",
        name, format_count(kMaxShuffledChunks), format_size(kMaxImageBytes));
  }
  try {
    Hdf5Handle copy = create_copy(dataset, *filter, grid);
    copy_chunks(dataset, copy, *filter, grid, chunk_bytes);
    return copy;
  } catch (const Error& error) {
    reject("cannot decompress {}: {}; copy or save it again", name, error.what());
  }
}

}  // namespace headrace
