#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/pedestal/pedestal.hpp"

namespace headrace::pedestal {

/// Where a result goes: one HDF5 file, or a .npy file each for the pedestals, noise and mask.
class PedestalFiles {
 public:
  /// Throws InputError unless that name selects a format. It creates nothing.
  PedestalFiles(const std::filesystem::path& path, bool overwrite);

  [[nodiscard]] const std::vector<std::filesystem::path>& paths() const { return paths_; }
  /// Throws InputError unless the files can be written.
  void check() const;
  /// No file gets its name until all are whole, so a failure leaves an older calibration as it was.
  void write(const Pedestal& pedestal, const std::string& report) const;
  /// A stage that reads the files, as a pipeline file would have it.
  [[nodiscard]] std::string stage_text(bool jungfrau) const;

 private:
  std::vector<std::filesystem::path> paths_;
  bool overwrite_;
};

}  // namespace headrace::pedestal
