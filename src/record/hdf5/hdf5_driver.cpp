#include "record/hdf5/hdf5_driver.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "record/hdf5/hdf5_objects.hpp"
#include "record/recording.hpp"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

namespace headrace {
namespace {

/// A kill can interrupt a write only between pages, so every block starts on a page.
constexpr std::uint64_t kBlockAlignment = 4096;

}  // namespace

/// The file handle and the callbacks through which the library calls an Hdf5Driver.
struct Hdf5Driver::Callbacks {
  H5FD_t base;
  Hdf5Driver* driver;

  static Hdf5Driver& of(const H5FD_t* file) {
    return *reinterpret_cast<const Callbacks*>(file)->driver;
  }

  static H5FD_class_t describe() {
    H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 2)
    driver.version = H5FD_CLASS_VERSION;
    // This id is in the range that needs no registration. Files do not record it.
    driver.value = 511;
#endif
    driver.name = "headrace";
    driver.maxaddr = std::numeric_limits<std::int64_t>::max();
    driver.fc_degree = H5F_CLOSE_WEAK;
    driver.fapl_size = sizeof(Callbacks);
    driver.open = [](const char*, unsigned, hid_t access, haddr_t) {
      return &(new Callbacks(*static_cast<const Callbacks*>(H5Pget_driver_info(access))))->base;
    };
    driver.close = [](H5FD_t* file) {
      delete reinterpret_cast<Callbacks*>(file);
      return 0;
    };
    driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t {
      return round_up(of(file).end_, kBlockAlignment);
    };
    driver.alloc = [](H5FD_t* file, H5FD_mem_t kind, hid_t, hsize_t size) -> haddr_t {
      return of(file).allocate(kind, size);
    };
    driver.get_eof = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t {
      return of(file).committed_end_;
    };
    driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
      of(file).end_ = end;
      return 0;
    };
    driver.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t offset, std::size_t size, void* to) {
      return of(file).read(offset, {static_cast<std::byte*>(to), size}) ? 0 : -1;
    };
    driver.write = [](H5FD_t* file, H5FD_mem_t kind, hid_t, haddr_t offset, std::size_t size,
                      const void* from) {
      of(file).write(kind, offset, {static_cast<const std::byte*>(from), size});
      return 0;
    };
    driver.flush = [](H5FD_t* file, hid_t, hbool_t) {
      of(file).commit();
      return 0;
    };
    return driver;
  }
};

Hdf5Handle Hdf5Driver::create_file() {
  static const H5FD_class_t described = Callbacks::describe();
  // The driver is never unregistered, because the library still reads it after releasing it.
  static const hid_t driver = H5FDregister(&described);
  const Callbacks own{{}, this};
  const Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_driver(access, driver, &own);
  H5Pset_libver_bounds(access, H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST);
  // The library must also keep to this where it reuses a block that it has freed.
  H5Pset_alignment(access, 1, kBlockAlignment);
  // Without a chunk cache, frames go straight to the file.
  H5Pset_cache(access, 0, 0, 0, 1);
  return Hdf5Handle(H5Fcreate("recording", H5F_ACC_TRUNC, H5P_DEFAULT, access));
}

void Hdf5Driver::commit_file(hid_t file) const {
  const herr_t flushed = H5Fflush(file, H5F_SCOPE_LOCAL);
  if (error_ != 0) throw Hdf5Failure(errno_text(error_));
  succeeded(flushed);
}

std::uint64_t Hdf5Driver::allocate(H5FD_mem_t kind, std::uint64_t bytes) {
  if (adopted_ && kind == H5FD_MEM_DRAW && bytes == adopted_->size) return adopted_->offset;
  const std::uint64_t offset = round_up(end_, kBlockAlignment);
  // The library would grow a heap that ends the file, and one write could then no longer change it.
  end_ = offset + bytes + 1;
  return offset;
}

std::uint64_t Hdf5Driver::set_aside(std::uint64_t bytes) {
  const std::uint64_t offset = end_ == aside_end_ ? end_ : round_up(end_, kBlockAlignment);
  end_ = aside_end_ = offset + bytes;
  return offset;
}

void Hdf5Driver::grow_file() {
  const std::uint64_t size = round_up(end_, kBlockAlignment);
  if (error_ != 0 || size <= file_size_) return;
  if (ftruncate(file_, static_cast<off_t>(size)) != 0) error_ = errno;
  file_size_ = size;
}

void Hdf5Driver::extend() {
  grow_file();
  if (error_ != 0) throw Hdf5Failure(errno_text(error_));
}

void Hdf5Driver::adopt_chunk(hid_t dataset, std::span<const hsize_t> corner, ByteRange place) {
  adopted_ = place;
  // The library allocates the chunk, and passes the pointer straight on to `write`.
  succeeded(H5Dwrite_chunk(dataset, H5P_DEFAULT, 0, corner.data(), place.size, &place));
  if (adopted_) throw Hdf5Failure("this version of HDF5 has put a chunk in an unexpected place");
}

bool Hdf5Driver::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  std::ranges::fill(bytes, std::byte{});
  if (pread(file_, bytes.data(), bytes.size(), static_cast<off_t>(offset)) < 0) return false;
  for (const auto& [start, change] : changes_) {
    const std::uint64_t from = std::max(start, offset);
    const std::uint64_t to = std::min(start + change.bytes.size(), offset + bytes.size());
    if (from < to) std::memcpy(&bytes[from - offset], &change.bytes[from - start], to - from);
  }
  return true;
}

void Hdf5Driver::put(std::uint64_t offset, Bytes bytes) {
  if (error_ == 0) error_ = write_all_at(file_, offset, bytes);
}

void Hdf5Driver::write(H5FD_mem_t kind, std::uint64_t offset, Bytes bytes) {
  if (adopted_ && kind == H5FD_MEM_DRAW) {
    if (*adopted_ == ByteRange{offset, bytes.size()}) adopted_.reset();
    return;
  }
  // Values are only appended, so no reader looks at them before their dataset has grown.
  if (kind == H5FD_MEM_DRAW) return put(offset, bytes);
  if (offset >= committed_end_) put(offset, bytes);
  if (offset < committed_end_ || error_ != 0)
    changes_[offset] = {kind, {bytes.begin(), bytes.end()}};
}

void Hdf5Driver::commit() {
  grow_file();
  if (error_ != 0) return;
  committed_end_ = file_size_;
  // The superblock goes first, since it holds the file's size. Then come the B-tree nodes, from the
  // roots down, so that a node which splits loses its entries only once its new sibling is
  // reachable. The object headers, which hold the datasets' lengths, go last, and the oldest of
  // them last of all.
  constexpr std::size_t kLevelOfNode = 5;
  std::vector<std::pair<int, std::uint64_t>> order;
  for (const auto& [offset, change] : changes_) {
    int priority = change.kind == H5FD_MEM_SUPER ? 256 : -1;
    if (change.kind == H5FD_MEM_BTREE) priority = std::to_integer<int>(change.bytes[kLevelOfNode]);
    order.emplace_back(priority, offset);
  }
  std::ranges::sort(order, std::greater());
  for (const auto& [priority, offset] : order) put(offset, changes_.at(offset).bytes);
  if (error_ == 0) changes_.clear();
}

}  // namespace headrace
