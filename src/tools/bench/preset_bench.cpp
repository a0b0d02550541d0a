// The rows that show how many small packets of each wire format one receive thread takes.
#include <algorithm>
#include <array>

#include "core/doorbell.hpp"
#include "tools/bench/from_memory.hpp"

namespace headrace::bench {
namespace {

/// A wire format, with payloads that fit a standard Ethernet frame if it allows those.
struct WireFormat {
  std::string_view name;
  const char* keys;
  std::uint32_t payload;
};

constexpr std::array kFormats{
    WireFormat{"dqri", "frame: {shape: [256, 256], dtype: uint16}, layout: {preset: dqri}", 8192},
    WireFormat{"sls", "frame: {shape: [256, 512], dtype: uint16}, layout: {preset: sls}", 1024},
    WireFormat{"sls, a tiled Eiger",
               "frame: {shape: [512, 1024], dtype: uint16}, layout: {preset: sls, parts: [2, 2]}",
               1024},
    WireFormat{"gvsp", "frame: {shape: [480, 640], dtype: uint8}, layout: {preset: gvsp}", 1400},
    WireFormat{"spead", "frame: {shape: [256, 256], dtype: uint16}, layout: {preset: spead}", 1400},
    WireFormat{"vita49", "frame: {shape: [32768, 2], dtype: int16}, layout: {preset: vita49}",
               1024},
    WireFormat{"vdif",
               "frame: {shape: [2, 65536], dtype: uint8},"
               "layout: {preset: vdif, threads: [0, 1], frames_per_second: 125000}",
               1024},
    WireFormat{"sensor_bridge",
               "frame: {shape: [1080, 2400], dtype: uint8}, layout: {preset: sensor_bridge}", 1024},
    WireFormat{"rfc4175",
               "frame: {shape: [1080, 4800], dtype: uint8},"
               "layout: {preset: rfc4175, pgroup: [5, 2]}",
               1200},
    WireFormat{"declared frame id",
               "frame: {shape: [128, 512], dtype: uint16},"
               "layout: {fields: {frame: {at: 0, type: u32be}, row: {at: 4, type: u32be}},"
               "         frame_id: frame, position: row * 1024, payload: {at: 8}}",
               1024},
    WireFormat{"declared sequence",
               "frame: {shape: [100, 512], dtype: uint16},"
               "layout: {fields: {count: {at: 0, type: u32be}}, sequence: count, payload: {at: 8}}",
               1024},
};

void measure_format(const WireFormat& format, unsigned threads, const Options& options) {
  const std::string name =
      fmt::format("assemble, {}, {} B, {} thread(s)", format.name, format.payload, threads);
  if (!options.wants(name)) return;
  const std::string pipeline = fmt::format(
      "{{{}, source: {{type: generator, threads: {}}}, test_pattern: {{payload: {}}},"
      "compute: {{device: '{}'}}}}",
      format.keys, threads, format.payload, options.gpu ? "cuda:0" : "cpu");
  from_memory(name, Config::of(Setting::parse(pipeline, "the benchmark", options.changes), {}),
              options, true);
}

}  // namespace

void measure_formats(const Options& options) {
  const unsigned threads = std::min(usable_cores() / 4, 4U);
  for (const WireFormat& format : kFormats) {
    measure_format(format, 1, options);
    if (format.name == "spead" && threads > 1) measure_format(format, threads, options);
  }
}

}  // namespace headrace::bench
