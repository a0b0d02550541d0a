// A pipeline file, read and checked. docs/pipeline.md describes the keys.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "assemble/frame_sink.hpp"
#include "compute/transform.hpp"
#include "control/control_server.hpp"
#include "core/stream_origin.hpp"
#include "discovery/etcd_url.hpp"
#include "discovery/give_up.hpp"
#include "history/history.hpp"
#include "layout/layout.hpp"
#include "machine/cores.hpp"
#include "memory/frame_pool.hpp"
#include "memory/gpu.hpp"
#include "pattern/pattern_packets.hpp"
#include "source/frame_source.hpp"
#include "source/source.hpp"
#include "stages/chain.hpp"
#include "stream2/stream2_outlet.hpp"

namespace headrace {

/// A value that can only be checked on the machine, with its location in the file for the error.
template <typename T>
struct Located {
  T value;
  std::string location;
};

/// The settings of a pipeline. An optional member is unset if the file leaves the choice to
/// Headrace; Plan makes most of those choices.
struct Config {
  static constexpr int kCpu = -1;

  std::filesystem::path file;
  /// Exactly one of these two is set. `layout` and `pattern` go with the first.
  std::shared_ptr<const Source> source;
  std::shared_ptr<const FrameSource> frame_source;
  std::optional<std::size_t> ring_bytes;
  bool low_latency = false;

  Chain chain;
  /// False if `transform` does the work of all the stages.
  bool runs_chain = false;
  Transform transform;
  /// The frames that the last stage puts out.
  StreamInfo stream;
  StreamOrigin origin;
  std::shared_ptr<const Layout> layout;
  /// Null if the layout cannot carry the test pattern, and then `why_no_pattern` says why. It is
  /// also null for a capture, and for a signal that this process does not play.
  std::shared_ptr<const PatternPackets> pattern;
  std::string why_no_pattern;

  Incomplete incomplete = Incomplete::discard;
  std::optional<std::uint32_t> window;
  Duration timeout = 200ms;
  std::optional<Duration> grace;

  /// A GPU's index or kCpu; unset for `auto`.
  std::optional<Located<int>> device;
  std::optional<std::uint32_t> batch;
  std::optional<unsigned> compute_threads;
  std::optional<Duration> batch_timeout;

  std::optional<Address> listen;
  std::optional<Located<std::filesystem::path>> address_file;
  std::optional<EtcdUrl> announce;
  /// What the address file and etcd are given instead of the listener's address.
  std::optional<HostPort> advertise;
  std::optional<Address> metrics;
  Located<MemoryKind> memory{MemoryKind::automatic, {}};
  WhenFull when_full = WhenFull::drop;
  std::size_t wait_for = 0;
  std::optional<Located<std::size_t>> pool_bytes;
  std::optional<Duration> close_timeout;
  std::string token;
  Require require = Require::nothing;
  std::size_t max_consumers = 256;
  std::vector<std::string> devices;
  std::uint32_t rails = 0;

  std::optional<Stream2OutputOptions> stream2;
  std::optional<ControlOptions> control;
  RecordOptions record;
  std::optional<HistoryOptions> history;

  /// No key sets this. A relay that serves only its own process sets it, to log nothing but
  /// warnings.
  bool quiet = false;

  /// The list is empty for `any`, and unset for `auto`.
  std::optional<Located<Cores>> cores;

  /// Whether the source goes on, and so loses data, while the relay is busy.
  [[nodiscard]] bool is_live() const {
    return source ? source->is_live() : !frame_source->origin().waits;
  }
  /// Opens the GPU that computes, if any. Throws InputError if one is needed and cannot be used.
  [[nodiscard]] std::optional<Gpu> open_compute_gpu() const;

  /// `changes` are as `--set` takes them. Throws InputError naming the file, line and cause.
  ///
  /// A `relay` source has to ask its relay for the type of the frames. With `stopped`, it waits for
  /// that relay until `stopped` returns true, and otherwise only briefly.
  static Config load(const std::filesystem::path& file, std::span<const std::string> changes = {},
                     const OwnStages& own_stages = {}, const GiveUp& stopped = {});
  /// Does the same for settings that are already parsed. Their paths are relative to `file`.
  static Config of(const Setting& root, const std::filesystem::path& file,
                   const OwnStages& own_stages = {}, const GiveUp& stopped = {});
  /// Loads all but the stages, whose files and libraries need not be on the sender's host.
  static Config load_for_sender(const std::filesystem::path& file,
                                std::span<const std::string> changes);
};

/// Throws InputError, with the location of the key that asks for this GPU, if it cannot be used.
Gpu open_gpu(int index, const std::string& location);

}  // namespace headrace
