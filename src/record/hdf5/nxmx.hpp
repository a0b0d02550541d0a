#pragma once

#include <memory>
#include <optional>

#include "core/clock.hpp"
#include "record/experiment.hpp"
#include "record/hdf5/hdf5_objects.hpp"
#include "record/pixel_mask.hpp"
#include "record/recorded_batch.hpp"

namespace headrace {

/// What makes an entry follow the application definition NXmx. docs/nexus.md has the tree. The
/// caller holds the Hdf5Lock.
class NxmxEntry {
 public:
  /// `id_step` is that of StreamOrigin.
  NxmxEntry(hid_t entry, std::uint64_t id_step);

  /// Writes the sample, the source and the instrument. Until the first frame, it may be called
  /// again to replace them.
  void describe(const Experiment& experiment, const StreamInfo& stream, const PixelMask& mask);
  void append(std::span<const BatchToRecord> batches);
  void finish();

 private:
  void describe_sample(const Experiment& experiment);
  void append_angles(std::span<const BatchToRecord> batches);

  struct Rotation {
    Experiment::Rotation scan;
    Column start;
    Column end;
  };
  struct Latest {
    std::uint64_t id;
    std::uint32_t restarts;
    /// How many exposures came before it, whether or not they are in the file.
    std::uint64_t exposure;
  };

  hid_t entry_;
  std::uint64_t id_step_;
  Time last_time_ = now();
  bool has_frames_ = false;
  Hdf5Handle start_time_;
  Hdf5Handle end_time_estimated_;
  std::unique_ptr<Rotation> rotation_;
  std::optional<Latest> latest_;
};

}  // namespace headrace
