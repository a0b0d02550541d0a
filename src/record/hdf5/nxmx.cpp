#include "record/hdf5/nxmx.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <limits>
#include <nlohmann/json.hpp>

#include "compute/element.hpp"
#include "core/datetime.hpp"
#include "core/fail.hpp"
#include "record/hdf5/hdf5_type.hpp"
#include "record/recorded_stream.hpp"

namespace headrace {
namespace {

using Direction = std::array<double, 3>;

constexpr const char* kDetectorZ = "/entry/instrument/detector/transformations/detector_z";
constexpr const char* kModuleOffset = "/entry/instrument/detector/module/module_offset";
constexpr std::size_t kTimeLength = sizeof "2000-01-01T00:00:00.000000Z";

Hdf5Handle put_field(hid_t group, const char* name, hid_t type, hid_t space, const void* value) {
  const Hdf5Handle storage(H5Pcreate(H5P_DATASET_CREATE));
  // A small value then needs no page of its own.
  if (H5Sget_simple_extent_npoints(space) <= 8) H5Pset_layout(storage, H5D_COMPACT);
  Hdf5Handle field(succeeded(H5Dcreate_anon(group, type, space, storage, H5P_DEFAULT)));
  succeeded(H5Dwrite(field, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, value));
  link_object(group, name, field);
  return field;
}

void put_text(hid_t group, const char* name, const std::string& text) {
  const char* const start = text.c_str();
  if (!text.empty())
    put_field(group, name, text_type(), space_of(), static_cast<const void*>(&start));
}

Hdf5Handle put_quantity(hid_t group, const char* name, std::optional<double> value,
                        const char* units) {
  if (!value) return Hdf5Handle(H5I_INVALID_HID);
  Hdf5Handle field = put_field(group, name, H5T_IEEE_F64LE, space_of(), &*value);
  set_attribute(field, "units", units);
  return field;
}

void put_integer(hid_t group, const char* name, std::int64_t value) {
  put_field(group, name, H5T_STD_I64LE, space_of(), &value);
}

void mark_as_axis(hid_t field, const char* kind, const Direction& direction, const char* parent) {
  set_attribute(field, "transformation_type", kind);
  set_attribute(field, "vector", H5T_IEEE_F64LE, space_of({3}), direction.data());
  set_attribute(field, "depends_on", parent);
}

Hdf5Handle put_translation(hid_t group, const char* name, double metres, const Direction& direction,
                           const char* parent) {
  Hdf5Handle field = put_quantity(group, name, metres, "m");
  mark_as_axis(field, "translation", direction, parent);
  return field;
}

/// The text has a fixed length, so that it can be overwritten.
Hdf5Handle time_text_type() {
  Hdf5Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, kTimeLength);
  return type;
}

std::string time_text(Time time) {
  return datetime_text(std::chrono::floor<std::chrono::microseconds>(time));
}

Hdf5Handle put_time(hid_t group, const char* name, Time time) {
  return put_field(group, name, time_text_type(), space_of(), time_text(time).c_str());
}

void overwrite_time(hid_t field, Time time) {
  succeeded(
      H5Dwrite(field, time_text_type(), H5S_ALL, H5S_ALL, H5P_DEFAULT, time_text(time).c_str()));
}

/// The detector faces the beam. NeXus has z along the beam and y upwards, so x points to the left
/// of an image that is seen from the sample.
void put_geometry(hid_t detector, const Experiment& known,
                  const std::vector<std::uint64_t>& shape) {
  const Hdf5Handle module = nexus_group(detector, "module", "NXdetector_module");
  if (shape.empty()) return;
  const std::vector<std::uint64_t> origin(shape.size());
  put_field(module, "data_origin", H5T_STD_I64LE, space_of({shape.size()}), origin.data());
  put_field(module, "data_size", H5T_STD_I64LE, space_of({shape.size()}), shape.data());
  if (shape.size() != 2 || !known.x_pixel_size || !known.y_pixel_size) return;
  const char* parent = ".";
  if (known.distance && known.beam_center_x && known.beam_center_y) {
    put_translation(nexus_group(detector, "transformations", "NXtransformations"), "detector_z",
                    *known.distance, {0, 0, 1}, ".");
    put_text(detector, "depends_on", kDetectorZ);
    const Direction corner{*known.beam_center_x * *known.x_pixel_size,
                           *known.beam_center_y * *known.y_pixel_size, 0};
    const Hdf5Handle offset = put_translation(module, "module_offset", 0, {1, 0, 0}, kDetectorZ);
    set_attribute(offset, "offset", H5T_IEEE_F64LE, space_of({3}), corner.data());
    parent = kModuleOffset;
  }
  const Direction none{};
  for (const Hdf5Handle& step :
       {put_translation(module, "fast_pixel_direction", *known.x_pixel_size, {-1, 0, 0}, parent),
        put_translation(module, "slow_pixel_direction", *known.y_pixel_size, {0, -1, 0}, parent)})
    set_attribute(step, "offset", H5T_IEEE_F64LE, space_of({3}), none.data());
}

void put_mask(hid_t detector, const PixelMask& mask, const std::vector<std::uint64_t>& shape) {
  if (shape.empty()) return;
  const std::vector<hsize_t> lengths(shape.begin(), shape.end());
  const Hdf5Handle storage(H5Pcreate(H5P_DATASET_CREATE));
  succeeded(H5Pset_chunk(storage, static_cast<int>(lengths.size()), lengths.data()));
  succeeded(H5Pset_deflate(storage, 1));
  const Hdf5Handle field(
      succeeded(H5Dcreate2(detector, "pixel_mask", H5T_STD_U32LE, space_of(lengths), H5P_DEFAULT,
                           storage, H5P_DEFAULT)));
  // A chunk that was never written reads as zeros.
  if (!mask.deflated.empty()) {
    succeeded(H5Dwrite_chunk(field, H5P_DEFAULT, 0, std::vector<hsize_t>(lengths.size()).data(),
                             mask.deflated.size(), mask.deflated.data()));
  }
  const auto applied = static_cast<std::int8_t>(mask.applied);
  put_field(detector, "pixel_mask_applied", hdf5_type(DType::boolean), space_of(), &applied);
}

/// Readers trust the values from `underload_value` to `saturation_value`, so those two leave out
/// the invalid value.
void put_range(hid_t detector, const Experiment& known, const StreamInfo& stream) {
  std::optional<double> highest = known.saturation_value;
  if (is_integer(stream.dtype)) {
    const auto bits = static_cast<std::int64_t>(8 * size_of(stream.dtype));
    put_integer(detector, "bit_depth_image", bits);
    // DIALS reads uint32 only with this.
    if (stream.dtype == DType::uint32) put_integer(detector, "bit_depth_readout", bits);
    with_integer_type(stream.dtype, [&]<typename T>(T) {
      using Limits = std::numeric_limits<T>;
      const int reserved = stream.marks_invalid ? 1 : 0;
      put_integer(detector, "underload_value", Limits::is_signed ? Limits::min() + reserved : 0);
      const auto most = static_cast<double>(Limits::max() - (Limits::is_signed ? 0 : reserved));
      highest = std::min(highest.value_or(most), most);
    });
  }
  constexpr double kLargestWhole = 0x1p62;
  if (highest && *highest < kLargestWhole)
    put_integer(detector, "saturation_value", static_cast<std::int64_t>(*highest));
}

void put_hashes(hid_t detector, const std::vector<StageInfo>& stages) {
  const Hdf5Handle group = nexus_group(detector, "calibration", "NXcollection");
  for (std::size_t index = 0; index < stages.size(); ++index) {
    const auto parameters = nlohmann::json::parse(stages[index].parameters, nullptr, false);
    if (!parameters.contains("sha256")) continue;
    for (const auto& [key, given] : parameters["sha256"].items()) {
      std::vector<const char*> hashes;
      for (const nlohmann::json& hash : given) {
        if (hash.is_string()) hashes.push_back(hash.get_ref<const std::string&>().c_str());
      }
      // Another relay's stages may have any keys, and HDF5 would take these for paths.
      if (hashes.empty() || key.find('/') != std::string::npos) continue;
      const Hdf5Handle field =
          put_field(group, fmt::format("stage{}_{:.64}_sha256", index, key).c_str(), text_type(),
                    given.is_array() ? space_of({hashes.size()}) : space_of(),
                    static_cast<const void*>(hashes.data()));
      if (parameters.contains(key) && parameters[key].is_string())
        set_attribute(field, "file", parameters[key]);
    }
  }
}

void put_detector(hid_t instrument, const Experiment& known, const StreamInfo& stream,
                  const PixelMask& mask) {
  const Hdf5Handle detector = nexus_group(instrument, "detector", "NXdetector");
  succeeded(H5Lcreate_soft("/entry/data/data", detector, "data", H5P_DEFAULT, H5P_DEFAULT));
  put_text(detector, "description", known.detector);
  put_text(detector, "serial_number", known.serial_number);
  put_text(detector, "sensor_material", known.sensor_material);
  put_quantity(detector, "sensor_thickness", known.sensor_thickness, "m");
  put_quantity(detector, "distance", known.distance, "m");
  put_quantity(detector, "x_pixel_size", known.x_pixel_size, "m");
  put_quantity(detector, "y_pixel_size", known.y_pixel_size, "m");
  put_quantity(detector, "beam_center_x", known.beam_center_x, "pixel");
  put_quantity(detector, "beam_center_y", known.beam_center_y, "pixel");
  put_quantity(detector, "count_time", known.count_time, "s");
  put_quantity(detector, "frame_time", known.frame_time, "s");
  put_geometry(detector, known, stream.shape);
  put_mask(detector, mask, stream.shape);
  put_range(detector, known, stream);
  put_hashes(detector, stream.stages);
}

}  // namespace

NxmxEntry::NxmxEntry(hid_t entry, std::uint64_t id_step)
    : entry_(entry),
      id_step_(id_step),
      start_time_(put_time(entry, "start_time", last_time_)),
      end_time_estimated_(put_time(entry, "end_time_estimated", last_time_)) {
  put_text(entry, "definition", "NXmx");
}

void NxmxEntry::describe(const Experiment& experiment, const StreamInfo& stream,
                         const PixelMask& mask) {
  put_text(entry_, "title", experiment.title);
  put_text(nexus_group(entry_, "source", "NXsource"), "name", experiment.source);
  describe_sample(experiment);
  const Hdf5Handle instrument = nexus_group(entry_, "instrument", "NXinstrument");
  put_text(instrument, "name", experiment.instrument);
  put_quantity(nexus_group(instrument, "beam", "NXbeam"), "incident_wavelength",
               experiment.wavelength, "angstrom");
  put_detector(instrument, experiment, stream, mask);
}

void NxmxEntry::describe_sample(const Experiment& experiment) {
  rotation_.reset();
  const Hdf5Handle sample = nexus_group(entry_, "sample", "NXsample");
  put_text(sample, "name", experiment.sample);
  put_quantity(sample, "temperature", experiment.temperature, "K");
  put_text(sample, "depends_on", experiment.rotation ? "/entry/sample/transformations/omega" : ".");
  if (!experiment.rotation) return;
  const Hdf5Handle axes = nexus_group(sample, "transformations", "NXtransformations");
  // The end is created last, so that it grows first.
  rotation_ = std::make_unique<Rotation>(
      Rotation{*experiment.rotation, Column(axes, "omega", hdf5_type(DType::float64)),
               Column(axes, "omega_end", hdf5_type(DType::float64))});
  mark_as_axis(rotation_->start.id(), "rotation", rotation_->scan.axis, ".");
  set_attribute(rotation_->start.id(), "units", "deg");
  set_attribute(rotation_->end.id(), "units", "deg");
  put_quantity(axes, "omega_increment_set", rotation_->scan.increment, "deg");
}

void NxmxEntry::append(std::span<const BatchToRecord> batches) {
  // A recording that is replayed may have no times.
  if (const Time last = batches.back().batch.frames.back().received; last != Time()) {
    if (!std::exchange(has_frames_, true))
      overwrite_time(start_time_, batches.front().batch.frames.front().received);
    last_time_ = last;
    overwrite_time(end_time_estimated_, last_time_);
  }
  if (rotation_) append_angles(batches);
}

/// The sample goes on turning while frames are lost or vetoed. Only the ids show the latter.
void NxmxEntry::append_angles(std::span<const BatchToRecord> batches) {
  std::vector<double> starts;
  std::vector<double> ends;
  for (const auto& [data, batch] : batches) {
    for (std::size_t i = 0; i < batch.frames.size(); ++i) {
      const FrameInfo& frame = batch.frames[i];
      std::uint64_t exposure = latest_ ? latest_->exposure + 1 + batch.gaps[i] : batch.gaps[i];
      if (latest_ && id_step_ > 0 && frame.restarts == latest_->restarts && frame.id > latest_->id)
        exposure = std::max(exposure, latest_->exposure + (frame.id - latest_->id) / id_step_);
      latest_ = {frame.id, frame.restarts, exposure};
      const Experiment::Rotation& scan = rotation_->scan;
      starts.push_back(scan.start + scan.increment * static_cast<double>(exposure));
      ends.push_back(starts.back() + scan.increment);
    }
  }
  rotation_->start.append(starts);
  rotation_->end.append(ends);
}

void NxmxEntry::finish() { put_time(entry_, "end_time", last_time_); }

}  // namespace headrace
