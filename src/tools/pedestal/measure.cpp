#include "tools/pedestal/measure.hpp"

#include <algorithm>

#include "arrays/stored_array.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "core/usable_memory.hpp"
#include "machine/cores.hpp"

namespace headrace::pedestal {
namespace {

constexpr std::size_t kMostRecordings = 1024;
constexpr std::uint64_t kMostPixels = std::uint64_t{1} << 26U;
constexpr std::uint64_t kMostFrames = UINT32_MAX;
constexpr std::size_t kMostThreads = 16;

/// The first stage that has changed the values of the frames, if any.
const StageInfo* first_correction(const StreamInfo& stream) {
  const auto found = std::ranges::find_if(stream.stages, [](const StageInfo& stage) {
    return stage.type != "crop" && stage.type != "reshape";
  });
  return found != stream.stages.end() ? &*found : nullptr;
}

void require_raw_words(const DarkRecording& recording, const std::string& name) {
  const StreamInfo& stream = recording.stream();
  if (const StageInfo* stage = first_correction(stream)) {
    reject(
        "{} has been through a `{}` stage, so it is not raw; record the dark frames with no stage "
        "but `compress`, or add --plain to average them as they are",
        name, stage->type);
  }
  if (stream.dtype != DType::uint16) {
    reject("{} is {}, but a Jungfrau's raw words are uint16; for another detector, add --plain",
           name, name_of(stream.dtype));
  }
}

void tell_of_doubts(const DarkRecording& recording, const std::string& name, bool jungfrau) {
  if (jungfrau) {
    if (!recording.lists_high_gain())
      log::info("{} does not say whether it is in high gain, so its G0 is the first plane", name);
    return;
  }
  if (!recording.lists_losses()) {
    log::warn(
        "{0} does not list its losses, so any lost packets count as zeros; if it has a sidecar, "
        "{0}.jsonl, copy that along with it",
        name);
  }
  if (!recording.stream().stages.empty()) {
    log::warn("{} has been through a `{}` stage, so use this dark only after the same stages", name,
              recording.stream().stages.back().type);
  }
}

void require_alike(const StreamInfo& stream, const std::string& name, const StreamInfo& first,
                   const std::string& first_name) {
  if (stream.dtype != first.dtype || stream.shape != first.shape) {
    reject("{} has frames of {} {}, but {} has {} {}; name recordings of one detector and pipeline",
           name, shape_text(stream.shape), name_of(stream.dtype), first_name,
           shape_text(first.shape), name_of(first.dtype));
  }
  if (stream.stages != first.stages || stream.marks_invalid != first.marks_invalid) {
    reject("{} has been through other stages than {}; name recordings of one pipeline", name,
           first_name);
  }
}

void check_size(const StreamInfo& stream, const std::string& name, bool jungfrau) {
  const std::uint64_t pixels = stream.frame_bytes() / size_of(stream.dtype);
  if (pixels > kMostPixels) {
    reject(
        "{} has frames of {} pixels, but the limit is {}; record each part of the detector alone",
        name, format_count(pixels), format_count(kMostPixels));
  }
  // Beside the sums, there are two results for each plane, and two copies of them in a file.
  const std::uint64_t bytes =
      pixels * (jungfrau ? kPlanes : 1) * (sizeof(PixelSum) + 6 * sizeof(float));
  if (const std::uint64_t usable = usable_memory(); bytes > usable) {
    reject("the frames of {} need up to {} of memory, but there is {}; use a larger machine", name,
           format_size(bytes), format_size(usable));
  }
}

StreamInfo check_recordings(const Darks& darks) {
  if (darks.recordings.size() > kMostRecordings)
    reject("name {} recordings at most", format_count(kMostRecordings));
  StreamInfo first;
  for (const std::filesystem::path& path : darks.recordings) {
    const DarkRecording recording(path, darks.relay);
    if (darks.jungfrau) require_raw_words(recording, path.string());
    if (&path == darks.recordings.data()) first = recording.stream();
    require_alike(recording.stream(), path.string(), first, darks.recordings.front().string());
    check_size(first, path.string(), darks.jungfrau);
  }
  return first;
}

void add_recording(DarkRecording& recording, std::uint64_t skip, Measurement& to,
                   ThreadPool& threads, const std::atomic<bool>& stop) {
  FrameCounts& counts = to.frames;
  for (std::vector<DarkFrame> burst; !(burst = recording.next(threads)).empty();) {
    if (stop) fail("interrupted, so nothing was written");
    const std::size_t skipped = std::min<std::uint64_t>(skip, burst.size());
    const std::span frames = std::span(burst).subspan(skipped);
    skip -= skipped;
    counts.read += burst.size();
    counts.skipped += skipped;
    counts.incomplete += std::ranges::count(frames, false, &DarkFrame::complete);
    if (counts.read > kMostFrames)
      reject("the recordings have more than {} frames; name fewer", format_count(kMostFrames));
    to.sums.add(frames, threads);
  }
}

}  // namespace

Measurement measure(const Darks& darks, const std::atomic<bool>& stop) {
  const StreamInfo stream = check_recordings(darks);
  Measurement measured{{stream.dtype, stream.shape}, {stream, darks.jungfrau}};
  ThreadPool threads("hr-pedestal", static_cast<unsigned>(std::clamp<std::size_t>(
                                        allowed_cores().size(), 1, kMostThreads)));
  for (const std::filesystem::path& path : darks.recordings) {
    const std::string name = path.string();
    log::info("reading {}", name);
    DarkRecording recording(path, darks.relay);
    // The file may have been replaced since it was checked.
    require_alike(recording.stream(), name, stream, darks.recordings.front().string());
    tell_of_doubts(recording, name, darks.jungfrau);
    const std::uint64_t before = measured.frames.read;
    add_recording(recording, darks.skip, measured, threads, stop);
    if (const std::uint64_t frames = measured.frames.read - before; frames <= darks.skip) {
      if (frames == 0) reject("{} has no frames; record it again", name);
      reject("--skip leaves none of the {} frames of {}; skip fewer", format_count(frames), name);
    }
  }
  return measured;
}

}  // namespace headrace::pedestal
