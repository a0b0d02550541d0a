#include "record/hdf5/hdf5_frames.hpp"

#include <algorithm>
#include <array>
#include <climits>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "record/hdf5/hdf5_contents.hpp"

namespace headrace {
namespace {

bool is_master(hid_t file) { return H5Aexists(file, "frames_per_file") > 0; }

std::uint64_t count_attribute(hid_t object, const char* name) {
  const Hdf5Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  std::uint64_t count = 0;
  if (H5Sget_simple_extent_npoints(Hdf5Handle(H5Aget_space(attribute))) != 1 ||
      H5Aread(attribute, H5T_NATIVE_UINT64, &count) < 0)
    fail("it is damaged: it has no count in `{}`", name);
  return count;
}

std::string data_file_name(hid_t storage, std::size_t mapping) {
  std::array<char, 2 * NAME_MAX + 1> escaped{};
  H5Pget_virtual_filename(storage, mapping, escaped.data(), escaped.size() - 1);
  std::string name = escaped.data();
  for (std::size_t at = 0; (at = name.find("%%", at)) != std::string::npos; ++at) name.erase(at, 1);
  if (name.empty() || name.find('/') != std::string::npos)
    fail("it is damaged: it does not name a data file beside it for all its frames");
  return name;
}

}  // namespace

Hdf5Handle open_recording(const std::filesystem::path& path) {
  const Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // Without a chunk cache, frames go straight into the caller's memory.
  H5Pset_cache(access, 0, 0, 0, 1);
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, access);
  if (file < 0) fail("it is damaged, or not an HDF5 file; HDF5 says: {}", hdf5_cause());
  return Hdf5Handle(file);
}

Hdf5Frames::Hdf5Frames(const InputFile& recording, hid_t file)
    : recording_(recording), whole_(file, "/entry/data/data", is_master(file)) {
  if (is_master(file)) {
    find_data_files(file);
  } else if (H5Aexists(whole_.id(), "first_frame") > 0) {
    fail("it is a data file, which has no ids or times; name its master file");
  }
}

void Hdf5Frames::find_data_files(hid_t file) {
  frames_per_file_ = count_attribute(file, "frames_per_file");
  if (frames_per_file_ == 0) fail("it is damaged: `frames_per_file` is 0");
  token_ = text_attribute(file, "/", "recording");
  const std::filesystem::path& given = recording_.path();
  std::error_code ignored;
  const std::filesystem::path folder =
      (is_symlink(given, ignored) ? canonical(given, ignored) : given).parent_path();
  const Hdf5Handle storage(H5Dget_create_plist(whole_.id()));
  while (Wide{paths_.size()} * frames_per_file_ < whole_.rows()) {
    paths_.push_back(folder / data_file_name(storage, paths_.size()));
    if (!is_regular_file(paths_.back(), ignored))
      fail("its data file {} is missing; copy that along with it", paths_.back().string());
  }
  if (!paths_.empty()) open_data_file(0);
}

void Hdf5Frames::open_data_file(std::uint64_t index) try {
  open_.reset();
  auto opened = std::make_unique<DataFile>(paths_.at(index));
  const std::uint64_t first = index * frames_per_file_;
  if (H5Aexists(opened->file, "recording") <= 0 ||
      text_attribute(opened->file, "/", "recording") != token_ ||
      count_attribute(opened->frames.id(), "first_frame") != first)
    fail("it belongs to another recording, or to another place in this one");
  opened->frames.require({whole_.dtype(), whole_.row_shape()});
  if (opened->frames.rows() < std::min(frames_per_file_, whole_.rows() - first))
    fail("it is damaged: it has too few frames");
  open_ = std::move(opened);
  open_index_ = index;
} catch (const Error& error) {
  fail("its data file {}: {}", paths_.at(index).string(), error.what());
}

Hdf5Frames::Place Hdf5Frames::find(std::uint64_t frame) {
  if (frames_per_file_ == 0) return {recording_, whole_, frame, UINT64_MAX};
  if (!open_ || open_index_ != frame / frames_per_file_) {
    const Hdf5Lock lock;
    open_data_file(frame / frames_per_file_);
  }
  const std::uint64_t row = frame % frames_per_file_;
  return {open_->input, open_->frames, row, frames_per_file_ - row};
}

void Hdf5Frames::read(std::uint64_t first, std::uint64_t count, std::span<std::byte> to) {
  while (count > 0) {
    const Place place = find(first);
    const std::uint64_t rows = std::min(count, place.rest);
    place.frames.read(place.row, rows, to.data());
    // HDF5 gives zeros for what lies past the end of the file.
    place.input.check_size();
    to = to.subspan(to.size() / count * rows);
    first += rows;
    count -= rows;
  }
}

std::uint64_t Hdf5Frames::chunk_bytes(std::uint64_t frame) {
  const Place place = find(frame);
  return place.frames.chunk_bytes(place.row);
}

void Hdf5Frames::read_chunk(std::uint64_t frame, std::span<std::byte> to) {
  const Place place = find(frame);
  place.frames.read_chunk(place.row, to);
  place.input.check_size();
}

}  // namespace headrace
