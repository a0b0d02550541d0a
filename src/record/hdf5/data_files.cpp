#include "record/hdf5/data_files.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "record/hdf5/hdf5_objects.hpp"
#include "record/hdf5/hdf5_type.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMostOpenDataFiles = 16;
constexpr std::uint64_t kMostDataFiles = 100'000;
constexpr std::uint64_t kLeastMappedAhead = 2 * kMostOpenDataFiles;
constexpr std::size_t kDataFileDigits = 6;

std::string data_file_prefix(const std::filesystem::path& master) {
  return master.stem().string() + "_data_";
}

/// HDF5 reads a source's name as a format.
std::string as_source_name(std::string_view name) {
  std::string escaped;
  for (const char letter : name) escaped.append(letter == '%' ? 2 : 1, letter);
  return escaped;
}

void select_frames(hid_t space, hsize_t first, hsize_t count,
                   const std::vector<std::uint64_t>& shape) {
  std::vector<hsize_t> start(1 + shape.size());
  start.front() = first;
  const std::vector<hsize_t> blocks(start.size(), 1);
  succeeded(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, blocks.data(),
                                with_rows(count, shape).data()));
}

}  // namespace

std::vector<std::filesystem::path> DataFiles::existing(const std::filesystem::path& master) {
  const std::string prefix = data_file_prefix(master);
  const std::string extension = master.extension();
  std::vector<std::filesystem::path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(
           master.has_parent_path() ? master.parent_path() : ".", ignored)) {
    const std::string name = entry.path().filename();
    const std::size_t end = prefix.size() + kDataFileDigits;
    if (name.starts_with(prefix) && name.find_first_not_of("0123456789", prefix.size()) == end &&
        name.substr(end) == extension)
      found.push_back(master.parent_path() / name);
  }
  std::ranges::sort(found);
  return found;
}

DataFiles::File::File(OutputFile unnamed, const DataFiles& all, std::uint64_t first_frame)
    : output(std::move(unnamed)),
      group(nexus_group(nexus_group(file, "entry", "NXentry"), "data", "NXdata")),
      frames(driver, group, all.stream_, all.frames_per_file_) {
  set_attribute(file, "creator", "Headrace");
  set_attribute(file, "recording", all.token_);
  set_attribute(group, "signal", "data");
  set_attribute(frames.id(), "first_frame", H5T_STD_U64LE, space_of(), &first_frame);
  all.master_.describe(frames.id());
  driver.commit_file(file);
  output.publish();
}

DataFiles::DataFiles(Master master, const StreamInfo& stream, std::uint64_t frames_per_file,
                     std::string token)
    : master_(std::move(master)),
      stream_(stream),
      frames_per_file_(frames_per_file),
      token_(std::move(token)) {
  // Most acquisitions are short, and need no more.
  map(4);
}

std::string DataFiles::name_of_file(std::uint64_t index) const {
  const std::filesystem::path& master = master_.file.path();
  return fmt::format("{}{:0{}}{}", data_file_prefix(master), index + 1, kDataFileDigits,
                     master.extension().string());
}

bool DataFiles::crowded() const {
  return open_.size() >= kMostOpenDataFiles && open_.back().frames.frames() == frames_per_file_;
}

void DataFiles::add_file() {
  if (created_ == kMostDataFiles) {
    throw Hdf5Failure(
        fmt::format("a recording may have {} data files; raise record.frames_per_file",
                    format_count(kMostDataFiles)));
  }
  // Mapping takes time for each file so far, so it is done ever more rarely.
  if (created_ == mapped_) map(created_ + std::max(created_ / 4, kLeastMappedAhead));
  open_.emplace_back(master_.file.unnamed_sibling(name_of_file(created_)), *this,
                     created_ * frames_per_file_);
  ++created_;
}

const std::byte* DataFiles::place(const std::byte* data, std::span<const FrameInfo>& frames,
                                  std::vector<PayloadCopy>& copies) {
  if (open_.empty() || open_.back().frames.frames() == frames_per_file_) add_file();
  FrameChunks& last = open_.back().frames;
  const std::size_t count =
      std::min<std::uint64_t>(frames.size(), frames_per_file_ - last.frames());
  return last.place(data, std::exchange(frames, frames.subspan(count)).first(count), copies);
}

void DataFiles::extend() {
  for (File& file : open_) {
    file.output.check_linked();
    file.driver.extend();
  }
}

void DataFiles::index() {
  for (File& file : open_) file.frames.index();
}

void DataFiles::commit() {
  while (!open_.empty()) {
    File& file = open_.front();
    file.driver.commit_file(file.file);
    committed_ += file.frames.frames() - std::exchange(file.committed, file.frames.frames());
    if (file.committed < frames_per_file_) return;
    open_.pop_front();
  }
}

void DataFiles::close() {
  open_.clear();
  map(0);
}

void DataFiles::map(std::uint64_t open_until) {
  const std::vector<std::uint64_t>& shape = stream_.shape;
  const bool growing = open_until > 0;
  const std::uint64_t fixed = committed_ - (growing ? committed_ % frames_per_file_ : 0);
  const std::vector<hsize_t> lengths = with_rows(fixed, shape);
  const Hdf5Handle all(H5Screate_simple(static_cast<int>(lengths.size()), lengths.data(),
                                        with_rows(growing ? H5S_UNLIMITED : fixed, shape).data()));
  const Hdf5Handle storage(H5Pcreate(H5P_DATASET_CREATE));
  succeeded(H5Pset_layout(storage, H5D_VIRTUAL));
  mapped_ = std::max(open_until, divide_up(fixed, frames_per_file_));
  for (std::uint64_t index = 0; index < mapped_; ++index) {
    const std::uint64_t first = index * frames_per_file_;
    // A reader clips an unlimited selection to the length of its source, or to 0 if there is none.
    const hsize_t count = first < fixed ? std::min(frames_per_file_, fixed - first) : H5S_UNLIMITED;
    const Hdf5Handle source =
        first < fixed ? space_of(with_rows(count, shape)) : growing_space(shape);
    select_frames(source, 0, count, shape);
    select_frames(all, first, count, shape);
    succeeded(H5Pset_virtual(storage, all, as_source_name(name_of_file(index)).c_str(),
                             "/entry/data/data", source));
  }
  H5Sselect_all(all);
  const Hdf5Handle dataset(succeeded(H5Dcreate_anon(
      master_.group, hdf5_type(stored_type_of(stream_.dtype)), all, storage, H5P_DEFAULT)));
  master_.describe(dataset);
  link_object(master_.group, "data", dataset);
}

}  // namespace headrace
