// The keys of `preset: sensor_bridge`, and how `headrace inspect` recognises the format.
#include "core/frame_limits.hpp"
#include "presets/preset_table.hpp"
#include "presets/sensor_bridge/roce_write.hpp"
#include "presets/sensor_bridge/sensor_bridge.hpp"

namespace headrace {
namespace {

LayoutSpec read_sensor_bridge(const PresetRequest& request) {
  request.layout.forbid({"frame_id", "frame_step", "position", "sequence", "byte_offset"},
                        "this preset finds its frames from their metadata; remove this key");
  if (const Setting* accept = request.layout.find("accept")) {
    accept->forbid({"frame", "offset", "run", "frame_number", "start_seconds", "start_nanoseconds",
                    "end_seconds", "end_nanoseconds", "flags", "crc", "page"},
                   "data packets do not carry this field, so it cannot choose among them");
  }
  return sensor_bridge_layout(request.frame_bytes);
}

std::optional<Guess> recognise_sensor_bridge(const Samples& samples) {
  namespace bridge = sensor_bridge;
  const auto queue_pair_of = [](const Sample& sample) {
    return load_big<std::uint32_t>(&sample.head[bridge::kQueuePairAt]) & bridge::kLow24;
  };
  ValueCounts<std::uint32_t> queue_pairs;
  const Samples packets = matching_majority(samples, [&](const Sample& sample) {
    const auto write = bridge::Write::of(sample.head, sample.size);
    if (write) queue_pairs.add(queue_pair_of(sample), sample.size);
    return write.has_value();
  });
  const std::uint32_t queue_pair = queue_pairs.mode();
  ValueCounts<std::uint64_t> lengths;
  for (const Sample* packet : packets) {
    const auto write = bridge::Write::of(packet->head, packet->size);
    if (!write || !write->ends_frame || queue_pair_of(*packet) != queue_pair) continue;
    const auto length =
        load_big<std::uint64_t>(&packet->head[write->metadata_at() + bridge::kBytesWrittenAt]);
    if (length > 0 && length <= kLargestFrame) lengths.add(length);
  }
  if (lengths.all().empty()) return std::nullopt;

  Guess guess = Guess::of_preset("sensor_bridge", "Holoscan Sensor Bridge (RoCEv2)",
                                 {lengths.all().rbegin()->first});
  guess.shape_comment = lengths.all().size() == 1 ? "The byte count in the metadata."
                                                  : "Guess: the longest frame in the capture.";
  if (queue_pairs.all().size() > 1) {
    guess.layout.push_back(
        {fmt::format("accept: {{queue_pair: {}}}", queue_pair),
         fmt::format("Guess: the busiest of {} queue pairs.", queue_pairs.all().size())});
  }
  return guess;
}

}  // namespace

PresetType preset_types::sensor_bridge() {
  return {{}, read_sensor_bridge, recognise_sensor_bridge};
}

}  // namespace headrace
