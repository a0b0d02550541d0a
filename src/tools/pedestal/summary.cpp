#include "tools/pedestal/summary.hpp"

#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace::pedestal {
namespace {

struct MaskReason {
  std::uint32_t bit;
  const char* key;
  const char* words;
};

constexpr std::array<MaskReason, 4> kMaskReasons{{
    {kDead, "dead", "dead"},
    {kNoisy, "noisy", "noisy"},
    {kBadSamples, "bad_samples", "with bad samples"},
    {kNoSamples, "no_samples", "with no samples"},
}};

const char* plane_name(const Pedestal& pedestal, std::size_t plane) {
  constexpr std::array<const char*, kPlanes> kNames{"G0", "G1", "G2", "HG0"};
  return pedestal.jungfrau ? kNames.at(plane) : "dark";
}

std::string masked_text(const Pedestal& pedestal) {
  std::vector<std::string> reasons;
  for (const MaskReason& reason : kMaskReasons) {
    if (const std::uint64_t pixels = pedestal.masked(reason.bit); pixels > 0)
      reasons.push_back(fmt::format("{} {}", format_count(pixels), reason.words));
  }
  return fmt::format("{} of {} pixels are masked{}{}", format_count(pedestal.masked()),
                     format_count(pedestal.mask.size()), reasons.empty() ? "" : ": ",
                     fmt::join(reasons, ", "));
}

void warn_of_plane(const Pedestal& pedestal, std::size_t index) {
  const PlaneFigures& plane = pedestal.planes[index];
  const char* const name = plane_name(pedestal, index);
  if (plane.frames == 0) {
    constexpr std::array<const char*, kGainStages> kModes{
        "outside high gain", "in the gain mode forceswitchg1", "in the gain mode forceswitchg2"};
    log::warn(
        "no frame is in {0}, so `jungfrau` will make pixels in {0} invalid; add darks taken {1}",
        name, kModes.at(index));
    return;
  }
  if (plane.frames < kSamplesToJudgeNoise) {
    log::warn("{} has only {} frame(s), too few to find dead or noisy pixels; record {} or more",
              name, plane.frames, kSamplesToJudgeNoise);
  }
  if (plane.unmeasured > 0) {
    log::warn(
        "{} unmasked pixel(s) have no samples in {}, and will be invalid in it; record again with "
        "fewer losses, and with all modules in the same mode",
        format_count(plane.unmeasured), name);
  }
}

}  // namespace

void judge(const Pedestal& pedestal) {
  const std::uint64_t considered = pedestal.frames.read - pedestal.frames.skipped;
  const char* const other_detector = pedestal.jungfrau ? ". For another detector, add --plain" : "";
  if (pedestal.mixed_frames == considered) {
    reject(
        "no frame has most of its valid pixels in one gain stage; record with the shutter closed{}",
        other_detector);
  }
  if (pedestal.masked() == pedestal.mask.size()) {
    reject("{}; check that the frames are dark, or raise --max-bad or --max-noise{}",
           masked_text(pedestal), other_detector);
  }
  for (std::size_t plane = 0; plane < pedestal.planes.size(); ++plane)
    warn_of_plane(pedestal, plane);
  if (10 * pedestal.mixed_frames > considered) {
    log::warn(
        "{} frame(s) are left out, as no gain stage has most of their valid pixels; check that all "
        "modules are in the same gain mode",
        format_count(pedestal.mixed_frames));
  }
  if (10 * pedestal.masked() > pedestal.mask.size()) {
    log::warn(
        "over a tenth of the pixels are masked; check that the frames are dark, and that all "
        "modules work");
  }
}

std::string as_text(const Pedestal& pedestal) {
  std::string text = fmt::format(
      "{} frames were read: {} skipped, {} incomplete", format_count(pedestal.frames.read),
      format_count(pedestal.frames.skipped), format_count(pedestal.frames.incomplete));
  if (pedestal.jungfrau)
    text += fmt::format(", {} in no one gain stage", format_count(pedestal.mixed_frames));
  constexpr const char* kRow = "\n{:<5} {:>10} {:>16} {:>13} {:>12}";
  text += fmt::format(kRow, "plane", "frames", "median pedestal", "median noise", "bad samples");
  for (std::size_t index = 0; index < pedestal.planes.size(); ++index) {
    const PlaneFigures& plane = pedestal.planes[index];
    const auto figure = [&](float value, int digits) {
      return plane.frames > 0 ? fmt::format("{:.{}g}", value, digits) : "-";
    };
    text += fmt::format(kRow, plane_name(pedestal, index), format_count(plane.frames),
                        figure(plane.median_mean, 6), figure(plane.median_noise, 3),
                        format_count(plane.bad_samples));
  }
  return text + "\n" + masked_text(pedestal) + "\n";
}

std::string as_json(const Pedestal& pedestal, const Darks& darks, const MaskRules& rules) {
  nlohmann::ordered_json json;
  for (const std::filesystem::path& path : darks.recordings)
    json["recordings"].push_back(path.string());
  json["max_noise"] = rules.max_noise;
  json["max_bad"] = rules.max_bad;
  json["frames"]["read"] = pedestal.frames.read;
  json["frames"]["skipped"] = pedestal.frames.skipped;
  json["frames"]["incomplete"] = pedestal.frames.incomplete;
  json["frames"]["mixed"] = pedestal.mixed_frames;
  for (std::size_t index = 0; index < pedestal.planes.size(); ++index) {
    const PlaneFigures& plane = pedestal.planes[index];
    nlohmann::ordered_json& entry = json["planes"][plane_name(pedestal, index)];
    entry["frames"] = plane.frames;
    entry["median_pedestal"] = plane.median_mean;
    entry["median_noise"] = plane.median_noise;
    entry["bad_samples"] = plane.bad_samples;
  }
  json["pixels"]["total"] = pedestal.mask.size();
  json["pixels"]["masked"] = pedestal.masked();
  for (const MaskReason& reason : kMaskReasons)
    json["pixels"][reason.key] = pedestal.masked(reason.bit);
  return json_text(json, 2) + "\n";
}

}  // namespace headrace::pedestal
