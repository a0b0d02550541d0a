#include "tools/pedestal/pedestal_files.hpp"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <random>

#include "arrays/array_writer.hpp"
#include "core/names.hpp"
#include "record/recording.hpp"

namespace headrace::pedestal {
namespace {

namespace fs = std::filesystem;

/// A Jungfrau's names are those of PSI's pedestal files.
std::array<NamedArray, 3> arrays_of(const Pedestal& pedestal) {
  ArrayType planes{DType::float32, pedestal.frame_shape};
  if (pedestal.jungfrau) planes.shape.insert(planes.shape.begin(), pedestal.planes.size());
  return {{
      {pedestal.jungfrau ? "gains" : "dark", planes, std::as_bytes(std::span(pedestal.mean))},
      {pedestal.jungfrau ? "gainsRMS" : "noise", planes, std::as_bytes(std::span(pedestal.noise))},
      {"pixel_mask",
       {DType::uint32, pedestal.frame_shape},
       std::as_bytes(std::span(pedestal.mask))},
  }};
}

/// Writes a file that has no name yet. One that is to replace another will get a hidden name first.
OutputFile write_unnamed(const fs::path& path, bool overwrite, Bytes header, Bytes values) {
  const std::string hidden = fmt::format(".headrace-{:08x}.new", std::random_device()());
  OutputFile file = OutputFile::unnamed(overwrite ? path.parent_path() / hidden : path, false);
  int error = write_all_at(file.get(), 0, header);
  if (error == 0) error = write_all_at(file.get(), header.size(), values);
  // A network file system may report a full disk only here.
  if (error == 0 && fsync(file.get()) != 0) error = errno;
  if (error != 0) fail("cannot write {}: {}", path.string(), errno_text(error));
  return file;
}

void give_name(OutputFile& file, const fs::path& path) {
  file.publish();
  if (file.path() == path || std::rename(file.path().c_str(), path.c_str()) == 0) return;
  const std::string cause = errno_text();
  unlink(file.path().c_str());
  fail("cannot replace {}: {}", path.string(), cause);
}

}  // namespace

PedestalFiles::PedestalFiles(const fs::path& path, bool overwrite)
    : paths_{path}, overwrite_(overwrite) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".npy") {
    for (const char* ending : {".noise.npy", ".mask.npy"})
      paths_.push_back(fs::path(path).replace_extension(ending));
  } else if (extension == ".h5" || extension == ".hdf5") {
    require_hdf5_writer(path.string());
  } else {
    reject("--save: {} names no format for pedestals; end it in .h5 or .npy", path.string());
  }
}

void PedestalFiles::check() const {
  for (const fs::path& path : paths_) {
    if (!overwrite_ && is_taken(path))
      reject("{} exists; choose another name, or add --force to overwrite it", path.string());
    check_writable(path);
    OutputFile::check_unused(path);
  }
}

void PedestalFiles::write(const Pedestal& pedestal, const std::string& report) const {
  const std::array arrays = arrays_of(pedestal);
  std::vector<OutputFile> files;
  if (paths_.size() == 1) {
    files.push_back(
        write_unnamed(paths_[0], overwrite_, {}, hdf5_file_of(arrays, {{"report", report}})));
  } else {
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const std::string header = npy_header_for(arrays[i].type);
      files.push_back(
          write_unnamed(paths_[i], overwrite_, std::as_bytes(std::span(header)), arrays[i].values));
    }
  }
  for (std::size_t i = 0; i < files.size(); ++i) give_name(files[i], paths_[i]);
}

std::string PedestalFiles::stage_text(bool jungfrau) const {
  const std::string pedestals = paths_.front().string();
  const std::string mask = paths_.back().string();
  return jungfrau ? fmt::format("{{type: jungfrau, pedestal: {}, mask: {}, gain: GAINS}}",
                                pedestals, mask)
                  : fmt::format("{{type: flat_field, dark: {}, mask: {}}}", pedestals, mask);
}

}  // namespace headrace::pedestal
