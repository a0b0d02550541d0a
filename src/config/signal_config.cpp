#include "config/signal_config.hpp"

#include <algorithm>

#include "arrays/stored_array.hpp"
#include "compute/element.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kLongestSignal = 4 * kGiB;

Signal frames_from_file(const Setting& path, const ArrayType& frame,
                        const std::filesystem::path& folder) {
  const StoredArray array = open_array(path, folder, {{}, frame.dtype});
  const std::vector<std::uint64_t>& shape = array.type.shape;
  std::uint64_t frames = 0;
  if (array.raw) {
    const std::uint64_t bytes = array.type.size_bytes();
    frames = bytes % frame.size_bytes() == 0 ? bytes / frame.size_bytes() : 0;
  } else if (shape == frame.shape) {
    frames = 1;
  } else if (!shape.empty() && std::ranges::equal(std::span(shape).subspan(1), frame.shape)) {
    frames = shape.front();
  }
  if (frames == 0 || array.type.dtype != frame.dtype) {
    path.refuse(fmt::format("{} is {} {}, but it needs frames of {} {}", array.name,
                            shape_text(shape), name_of(array.type.dtype), shape_text(frame.shape),
                            name_of(frame.dtype)));
  }
  if (frames > kLongestSignal / frame.size_bytes())
    path.refuse(fmt::format("a signal may have {} at most; save fewer frames",
                            format_size(kLongestSignal)));
  return path.with_location(array.read);
}

}  // namespace

std::function<Signal()> read_signal(const Setting& setting, const ArrayType& frame,
                                    const std::filesystem::path& folder) {
  const auto number = [&](const char* key, const char* example) {
    const Setting* found = example != nullptr ? &setting.require(key, example) : setting.find(key);
    return found != nullptr ? found->as(parse_number) : 0;
  };
  switch (setting.require("type", "spots").choice({"spots", "tone", "bars", "file"})) {
    case 0: {
      setting.allow({"type", "background", "noise", "every", "pixels", "height"});
      Spots spots{number("background", nullptr), number("noise", nullptr)};
      spots.height = number("height", "500");
      if (const Setting* every = setting.find("every"))
        spots.every = every->count(1, kLongestSignal / frame.size_bytes());
      if (const Setting* pixels = setting.find("pixels"))
        spots.pixels = pixels->count(1, frame.size_bytes() / size_of(frame.dtype));
      return [=] { return make_spots(frame, spots); };
    }
    case 1: {
      setting.allow({"type", "frequency", "amplitude", "noise"});
      const Tone tone{number("frequency", "0.125"), number("amplitude", "1000"),
                      number("noise", nullptr)};
      if (std::abs(tone.frequency) > 0.5)
        setting.refuse("`frequency` is in cycles per sample, from -0.5 to 0.5");
      return [=] { return make_tone(frame, tone); };
    }
    case 2:
      setting.allow({"type", "height"});
      if (frame.shape.size() < 2 || frame.shape.size() > 3 || is_complex(frame.dtype))
        setting.refuse("bars need real frames of [height, width] or [height, width, channels]");
      return [=, height = number("height", "255")] { return make_bars(frame, height); };
    default:
      setting.allow({"type", "path"});
      return [=, &path = setting.require("path", "frames.npy")] {
        return frames_from_file(path, frame, folder);
      };
  }
}

}  // namespace headrace
