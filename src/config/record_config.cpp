#include "config/record_config.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "arrays/stored_array.hpp"
#include "core/doorbell.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "core/stream_event.hpp"
#include "record/experiment.hpp"
#include "record/payload_writers.hpp"
#include "record/pixel_mask.hpp"
#include "yaml/typed_value.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMostMaskedPixels = std::uint64_t{1} << 28U;

/// Adds the pixels for which a calibration has no constants in any gain stage.
void add_uncalibrated(const Stage& stage, const std::vector<float>& constants,
                      std::vector<ByteRange>& ranges) {
  const std::size_t pixels = stage.input.elements();
  const std::size_t width = size_of(stage.output.dtype);
  for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
    std::size_t at = pixel;
    while (at < constants.size() && std::isnan(constants[at])) at += pixels;
    if (at >= constants.size()) ranges.push_back({pixel * width, width});
  }
  merge_missing(ranges);
}

void add_gaps(const Stage& stage, std::vector<ByteRange>& ranges) {
  const std::size_t width = size_of(stage.output.dtype);
  for (const ByteRange& gap : stage.gaps) ranges.push_back({gap.offset * width, gap.size * width});
}

/// Masked pixels spread through later stages as lost ones do.
std::vector<std::uint32_t> always_invalid_pixels(const Chain& chain) {
  std::vector<ByteRange> ranges;
  for (const Stage& stage : chain.stages) {
    if (!ranges.empty()) stage.propagate_losses(ranges, SIZE_MAX);
    // A stage that cannot say where a pixel goes spreads it over the whole frame.
    if (ranges.size() == 1 && ranges.front().size == stage.output.bytes()) ranges.clear();
    add_gaps(stage, ranges);
    if (stage.pixels && stage.pixels->subtract)
      add_uncalibrated(stage, *stage.pixels->subtract, ranges);
  }
  std::vector<std::uint32_t> mask(chain.output().elements());
  const std::size_t width = size_of(chain.output().dtype);
  for (const ByteRange& range : ranges)
    std::ranges::fill(std::span(mask).subspan(range.offset / width, range.size / width), 1);
  return mask;
}

std::vector<std::uint32_t> read_given_mask(const Setting& setting,
                                           const std::filesystem::path& folder,
                                           const FrameType& frame) {
  const StoredArray array = open_array(setting, folder, {"/pixel_mask", DType::uint8});
  if (array.type.shape !=
      (array.raw ? std::vector<std::uint64_t>{frame.elements()} : frame.shape)) {
    setting.refuse(fmt::format("{} is {}, but the recorded frames are {}", array.name,
                               shape_text(array.type.shape), shape_text(frame.shape)));
  }
  std::vector<std::uint32_t> mask;
  for (const double value : setting.with_location([&] { return array.numbers(); })) {
    const bool is_bits = value >= 0 && value <= UINT32_MAX && value == std::floor(value);
    mask.push_back(is_bits ? static_cast<std::uint32_t>(value) : 1);
  }
  return mask;
}

std::string read_record_metadata(const Setting& metadata) {
  if (!metadata.has_keys()) metadata.refuse("write keys and values, as in {sample: lysozyme}");
  const AcquisitionInfo limited{.metadata = json_text(typed_value(metadata, NonFinite::refused))};
  metadata.with_location([&] { limited.check(); });
  return limited.metadata;
}

void check_experiment(const Setting& record, const Setting& nexus, const RecordOptions& options,
                      const StreamInfo& stream) {
  const Setting* const metadata = record.find("metadata");
  const Experiment experiment = (metadata != nullptr ? *metadata : nexus).with_location([&] {
    return Experiment::of({.of_relay = options.metadata}, stream);
  });
  if (stream.shape.size() != 2) {
    log::warn("{}: frames of {} are not images, so the files will have no detector geometry",
              nexus.location(), shape_text(stream.shape));
  } else if (const auto keys = experiment.lacking(); !keys.empty()) {
    log::warn("{}: DIALS will need {} as well, from record.metadata or each acquisition's metadata",
              nexus.location(), fmt::join(keys, ", "));
  }
}

}  // namespace

RecordOptions read_record(const Setting& record, const std::filesystem::path& folder,
                          const Chain& chain, const StreamInfo& stream) {
  record.allow({"frames_per_file", "writers", "nexus", "mask", "metadata", "history"});
  if (stream.sparse) {
    record.forbid({"frames_per_file", "nexus"},
                  "it needs dense frames; remove it, or use `compress` in place of `sparsify`");
  }
  RecordOptions options;
  if (const Setting* metadata = record.find("metadata"))
    options.metadata = read_record_metadata(*metadata);
  if (const Setting* frames = record.find("frames_per_file"))
    options.frames_per_file = frames->count(1, UINT32_MAX);

  const unsigned suitable = std::clamp(usable_cores() / 2, 2U, 8U);
  unsigned writers = options.frames_per_file > 0 ? suitable : 1;
  if (const Setting* given = record.find("writers"))
    writers = given->count_or_auto(1, 64).value_or(suitable);
  options.writers = std::make_shared<PayloadWriters>(writers);

  const Setting* const nexus = record.find("nexus");
  if (nexus == nullptr) {
    record.forbid({"mask"}, "only NXmx stores a mask; add `nexus: NXmx`");
    return options;
  }
  if (nexus->text() != "NXmx") nexus->refuse("the only definition that Headrace writes is NXmx");
  if (chain.output().elements() > kMostMaskedPixels)
    nexus->refuse(fmt::format("a frame may have {} pixels at most", kMostMaskedPixels));
  options.nxmx = true;
  check_experiment(record, *nexus, options, stream);
  const Setting* const mask = record.find("mask");
  options.masks =
      std::make_shared<PixelMasks>(mask != nullptr ? read_given_mask(*mask, folder, chain.output())
                                                   : std::vector<std::uint32_t>());
  remember_mask(options, chain);
  return options;
}

void remember_mask(const RecordOptions& options, const Chain& chain) {
  if (options.masks) options.masks->add(chain.infos(), always_invalid_pixels(chain));
}

}  // namespace headrace
