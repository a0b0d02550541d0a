#include "config/config.hpp"

#include <climits>

#include "codec/bslz4.hpp"
#include "compute/cpu/apply.hpp"
#include "config/layout_config.hpp"
#include "config/origin_config.hpp"
#include "config/record_config.hpp"
#include "config/signal_config.hpp"
#include "core/compressed_frame.hpp"
#include "core/invalid_value.hpp"
#include "core/names.hpp"
#include "discovery/advertised_address.hpp"
#include "record/kept_by_stage.hpp"
#include "source/decompressing_source.hpp"
#include "source/source_table.hpp"
#include "stages/sparse_layout.hpp"
#include "transport/path/path.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kFileVersion = 1;
constexpr std::uint64_t kMaxFrames = 65536;
constexpr std::uint64_t kMaxComputeThreads = 256;

Duration positive_duration(const Setting& setting) {
  const Duration duration = setting.as(parse_duration);
  if (duration <= Duration::zero()) setting.refuse("it must be above zero");
  return duration;
}

/// Returns whether elements arrive big-endian.
bool read_frame(const Setting& frame, StreamInfo& stream) {
  frame.allow({"shape", "dtype", "byte_order"});
  stream.dtype = frame.require("dtype", "uint16").as(parse_dtype);
  const Setting& shape = frame.require("shape", "[256, 256]");
  for (const Setting& length : shape.items()) {
    stream.shape.push_back(length.count(1, kLargestFrame));
    if (stream.frame_bytes() > kLargestFrame) {
      shape.refuse(fmt::format("a frame may have {} at most", format_size(kLargestFrame)));
    }
  }
  if (stream.shape.empty() || stream.shape.size() > kMaxAxes) {
    shape.refuse(fmt::format("it needs 1 to {} lengths, as in [256, 256]", kMaxAxes));
  }
  const Setting* order = frame.find("byte_order");
  return order != nullptr && order->choice({"little", "big"}) == 1;
}

void read_stages(const Setting& stages, const OwnStages& own_stages, bool changeable,
                 Config& config) {
  StreamInfo& stream = config.stream;
  if (stages.items().empty()) return;
  if (stream.sparse) stages.refuse("no stage takes sparse frames, which this source gives");
  if (is_compressed(stream)) {
    config.frame_source = make_decompressing_source(config.frame_source);
    describe_as_plain(stream);
  }
  config.chain = Chain::read(
      stages, config.chain.input,
      {config.file.parent_path(), stream.fields, config.incomplete == Incomplete::deliver,
       own_stages, config.origin.parts, config.origin.lists_high_gain,
       [&config] {
         const std::optional<Gpu> gpu = config.open_compute_gpu();
         return gpu ? std::optional(gpu->index) : std::nullopt;
       },
       changeable, config.origin.id_step, all_keep(stream.stages, Kept::values)});
  config.chain.input_has_nan = has_invalid_value(stream) && has_nan(stream.dtype);
  stream.fields = config.chain.fields;
  std::ranges::move(config.chain.infos(), std::back_inserter(stream.stages));
  config.origin.parts = config.chain.parts;
  for (const Stage& stage : config.chain.stages) {
    if (stage.ids_merged != 0) merge_ids(config.origin, stage.ids_merged);
  }
  if (config.chain.changes_frames()) config.origin.lists_high_gain = false;
  std::optional<Transform> transform = config.chain.as_transform(config.transform.swap);
  // Whole frames are copied as they are. A short frame is padded after the Transform, but its
  // stages have to see the zeros. The back end's Transform cannot change while it runs.
  if (changeable || !config.layout || config.layout->spec().varies_in_length()) transform.reset();
  config.runs_chain = !transform;
  if (transform) config.transform = *transform;
  stream.dtype = config.chain.output().dtype;
  stream.shape = config.chain.output().shape;
  stream.varies = config.chain.sized_output() != nullptr;
  stream.sparse = stream.varies && !is_compressed(stream);
  stream.marks_invalid = config.chain.output().marks;
}

void read_assemble(const Setting& assemble, Config& config) {
  assemble.allow({"incomplete", "window", "timeout", "grace"});
  if (const Setting* incomplete = assemble.find("incomplete")) {
    config.incomplete = static_cast<Incomplete>(incomplete->choice({"discard", "deliver"}));
  }
  if (const Setting* window = assemble.find("window")) {
    config.window = static_cast<std::uint32_t>(window->count(1, kMaxFrames));
  }
  if (const Setting* timeout = assemble.find("timeout"))
    config.timeout = positive_duration(*timeout);
  if (const Setting* grace = assemble.find("grace")) {
    config.grace = grace->as(parse_duration);
    if (config.grace > config.timeout)
      grace->refuse("no frame waits longer than assemble.timeout, so raise that too");
  }
}

void read_compute(const Setting& compute, Config& config) {
  compute.allow({"device", "batch", "batch_timeout", "threads"});
  if (const Setting* threads = compute.find("threads"))
    config.compute_threads = threads->count_or_auto(0, kMaxComputeThreads);
  if (const Setting* device = compute.find("device")) {
    const std::string name = lower_case(device->text());
    if (name == "cpu" || name == "cuda") {
      config.device = {name == "cpu" ? Config::kCpu : 0, device->location()};
    } else if (name.starts_with("cuda:")) {
      const std::uint64_t index =
          device->with_location([&] { return parse_count(name.substr(5)); });
      config.device = {static_cast<int>(std::min<std::uint64_t>(index, INT_MAX)),
                       device->location()};
    } else if (name != "auto") {
      device->refuse(fmt::format("'{}' is not one of: auto, cpu, cuda:N", device->text()));
    }
  }
  if (const Setting* batch = compute.find("batch")) {
    config.batch = static_cast<std::uint32_t>(batch->count(1, kMaxFrames));
  }
  if (const Setting* timeout = compute.find("batch_timeout"))
    config.batch_timeout = timeout->as(parse_duration);
}

/// Finds a key that means nothing without a listener.
const Setting* find_listener_key(const Setting& output, std::string_view key) {
  const Setting* setting = output.find(key);
  if (setting != nullptr && output.find("listen") == nullptr)
    setting->refuse("it needs output.listen");
  return setting;
}

/// Reads the keys that say how consumers learn the relay's address.
void read_discovery(const Setting& output, const std::filesystem::path& folder, Config& config) {
  if (const Setting* file = find_listener_key(output, "address_file")) {
    if (file->text().empty()) file->refuse("it needs the name of a file");
    // The path is absolute, since a program may change its directory while its relay runs.
    const std::filesystem::path path = std::filesystem::absolute(folder / file->text());
    const Setting* token = output.find("token_file");
    if (std::error_code ignored;
        token != nullptr && std::filesystem::equivalent(path, folder / token->text(), ignored)) {
      file->refuse("that is output.token_file; name another file");
    }
    config.address_file = {path, file->location()};
  }
  if (const Setting* url = find_listener_key(output, "announce"))
    config.announce = url->as(EtcdUrl::parse);
  if (const Setting* host = output.find("advertise")) {
    if (!config.address_file && !config.announce)
      host->refuse("it needs output.address_file or output.announce");
    config.advertise = host->as(parse_advertised);
  }
}

/// Reads the keys that say who may connect, and how.
void read_admission(const Setting& output, const std::filesystem::path& folder, Config& config) {
  const auto find = [&](std::string_view key) { return find_listener_key(output, key); };
  if (const Setting* file = find("token_file")) {
    config.token = file->with_location([&] { return read_token(folder / file->text()); });
  }
  if (const Setting* require = find("require")) config.require = require->as(parse_require);
  if (const Setting* devices = find("devices")) {
    for (const Setting& device : devices->items()) config.devices.push_back(device.text());
  }
  if (const Setting* rails = find("rails"))
    config.rails = static_cast<std::uint32_t>(rails->count(1, 16));
  if (const Setting* max_consumers = find("max_consumers")) {
    config.max_consumers = max_consumers->count(1, protocol::kMaxConsumers);
  }
}

void read_output(const Setting& output, const std::filesystem::path& folder, Config& config) {
  output.allow({"listen", "memory", "when_full", "wait_for", "pool", "close_timeout", "token_file",
                "require", "max_consumers", "devices", "rails", "metrics", "address_file",
                "announce", "advertise", "stream2"});
  if (const Setting* listen = output.find("listen")) {
    config.listen = listen->as(Address::parse);
    config.wait_for = config.origin.recorded ? 1 : 0;
  }
  if (const Setting* metrics = output.find("metrics")) config.metrics = metrics->as(Address::parse);
  read_admission(output, folder, config);
  read_discovery(output, folder, config);
  if (const Setting* memory = output.find("memory")) {
    config.memory = {memory->as(parse_memory_kind), memory->location()};
  }
  if (const Setting* when_full = output.find("when_full")) {
    config.when_full = static_cast<WhenFull>(when_full->choice({"drop", "wait"}));
  }
  if (const Setting* wait_for = output.find("wait_for")) {
    config.wait_for = wait_for->count(0, protocol::kMaxConsumers);
    if (config.wait_for > config.max_consumers)
      wait_for->refuse("that is more consumers than may connect; raise output.max_consumers");
    if (config.wait_for > 0 && !config.listen)
      wait_for->refuse("no consumer can connect without output.listen");
  }
  if (const Setting* pool = output.find("pool"))
    config.pool_bytes = {pool->size(1, 1024 * kGiB), pool->location()};
  if (const Setting* timeout = output.find("close_timeout"))
    config.close_timeout = positive_duration(*timeout);
}

/// Reads the sections that a sender does without, since they name files of the relay's host.
void read_shift(const Setting& root, Config& config) {
  const std::filesystem::path folder = config.file.parent_path();
  if (const Setting* output = root.find("output"); output && output->find("stream2"))
    config.stream2 = Stream2OutputOptions::read(*output->find("stream2"), config.stream);
  if (const Setting* control = root.find("control"))
    config.control = ControlOptions::read(*control, folder);
  const Setting* record = root.find("record");
  if (record == nullptr) return;
  config.record = read_record(*record, folder, config.chain, config.stream);
  if (const Setting* history = record->find("history")) {
    if (!config.control) history->refuse("nothing can ask for a dump without a `control` section");
    config.history = HistoryOptions::read(*history);
  }
}

void read_placement(const Setting& placement, Config& config) {
  placement.allow({"cores"});
  const Setting* cores = placement.find("cores");
  if (cores == nullptr) return;
  std::string list;
  for (const Setting& item : cores->items())
    list += (list.empty() ? "" : ",") + lower_case(item.text());
  if (list == "auto") return;
  config.cores = {list == "any" ? Cores() : cores->with_location([&] { return parse_cores(list); }),
                  cores->location()};
}

void read_pattern(const Setting& root, bool big_endian, bool plays, Config& config) {
  const Setting* payload = nullptr;
  std::function<Signal()> make_signal;
  if (const Setting* pattern = root.find("test_pattern")) {
    pattern->allow({"payload", "signal"});
    payload = pattern->find("payload");
    if (const Setting* signal = pattern->find("signal")) {
      make_signal = read_signal(*signal, {config.stream.dtype, config.stream.shape},
                                config.file.parent_path());
    }
  }
  const auto bytes =
      static_cast<std::uint32_t>(payload != nullptr ? payload->size(1, kMaxDatagramBytes) : 0);
  if (config.source->pace() == Feed::Pace::recorded || (make_signal && !plays)) return;
  Signal signal = make_signal ? make_signal() : Signal();
  if (make_signal) apply(config.transform, signal.data(), signal.data(), signal.size());
  try {
    config.pattern = (payload != nullptr ? *payload : *root.find("layout")).with_location([&] {
      return std::make_shared<const PatternPackets>(HeaderWriter(*config.layout, bytes), big_endian,
                                                    std::move(signal));
    });
    if (!make_signal) config.stream.test_pattern = config.pattern->pattern().to_json();
  } catch (const InputError& error) {
    // A relay can still receive a layout that cannot carry the test pattern.
    if (payload != nullptr || config.source->plays_pattern()) throw;
    config.why_no_pattern = error.what();
  }
}

/// Returns whether elements arrive big-endian.
bool read_packet_input(const Setting& root, const SourceType& type, Config& config) {
  const Setting& source = *root.find("source");
  const bool big_endian =
      read_frame(root.require("frame", "{shape: [256, 256], dtype: uint16}"), config.stream);
  config.layout = read_layout(root.require("layout", "{preset: dqri}"), config.stream, big_endian);
  for (const std::size_t field : config.layout->spec().keep)
    config.stream.fields.push_back(config.layout->spec().fields[field].name);
  config.source = type.read({source, config.file.parent_path(), *config.layout});
  if (config.layout->spec().is_delimited() && config.source->feed_count() > 1) {
    source.refuse(
        "frames that vary in length need their packets in one order; use one address or port, and "
        "one thread");
  }
  if (const Setting* ring = source.find("ring"))
    config.ring_bytes = ring->size(Feed::kMinRingBytes, config.source->max_ring_bytes());
  config.origin = origin_of(*config.layout);
  config.origin.sampling = sampling_of(*config.layout, *root.find("layout"));
  config.origin.waits = !config.source->is_live();
  config.origin.recorded = config.source->pace() == Feed::Pace::recorded;
  config.origin.timed = config.source->pace() != Feed::Pace::blocking;
  return big_endian;
}

void read_frame_input(const Setting& root, const SourceType& type, const GiveUp& stopped,
                      Config& config) {
  const Setting& source = *root.find("source");
  constexpr std::string_view kWhy = "this source gives whole frames, not packets; remove it";
  root.forbid({"layout", "test_pattern"}, kWhy);
  FrameSourceRequest request{source, config.file.parent_path(), {}, {}, 0, stopped};
  if (const Setting* frame = root.find("frame")) {
    frame->forbid({"byte_order"}, kWhy);
    read_frame(*frame, config.stream);
    request.frame = {config.stream.dtype, config.stream.shape};
  }
  if (const Setting* assemble = root.find("assemble")) {
    assemble->forbid({"window", "grace"}, kWhy);
    if (const Setting* timeout = assemble->find("timeout"))
      request.timeout = positive_duration(*timeout);
  }
  if (const Setting* output = root.find("output"); output && output->find("listen"))
    request.listening_port = output->find("listen")->as(Address::parse).port();
  if (const Setting* ring = source.find("ring"))
    config.ring_bytes = ring->size(Feed::kMinRingBytes, 64 * kGiB);
  config.frame_source = type.read_frames(request);
  config.stream = config.frame_source->stream();
  config.origin = config.frame_source->origin();
  const FrameType plain{config.stream.dtype, config.stream.shape};
  if (config.stream.sparse)
    config.chain.sized_input = SparseLayout::of(plain.elements(), plain.dtype).bytes;
  if (is_compressed(config.stream)) config.chain.sized_input = bslz4::most_bytes(plain.bytes());
  // The step that assembled these frames has already chosen whether to keep incomplete ones.
  config.incomplete = Incomplete::deliver;
}

Config read_all_but_stages(const Setting& root, const std::filesystem::path& file, bool sends,
                           const GiveUp& stopped) {
  if (const Setting* version = root.find("version");
      version != nullptr && version->as(parse_count) != kFileVersion) {
    version->refuse(
        fmt::format("this Headrace reads version {}; upgrade it for later ones", kFileVersion));
  }
  root.allow({"version", "source", "frame", "layout", "assemble", "compute", "stages", "output",
              "placement", "latency", "test_pattern", "control", "record"});

  Config config;
  config.file = file;
  const Setting& source = root.require("source", "{type: udp, listen: 127.0.0.1:4096}");
  const SourceType type = find_source_type(source);
  bool big_endian = false;
  if (type.read != nullptr) {
    big_endian = read_packet_input(root, type, config);
  } else if (sends) {
    source.refuse(
        "`send` makes packets, which this source does not take; give it the pipeline file of the "
        "first relay");
  } else {
    read_frame_input(root, type, stopped, config);
  }
  config.when_full = config.origin.waits ? WhenFull::wait : WhenFull::drop;
  config.chain.input = {config.stream.dtype, config.stream.shape, config.stream.marks_invalid};
  config.chain.kept_fields = config.stream.fields.size();
  config.transform = Transform::of(config.stream.dtype, big_endian, {});
  if (const Setting* assemble = root.find("assemble")) read_assemble(*assemble, config);
  if (const Setting* compute = root.find("compute")) read_compute(*compute, config);
  if (const Setting* output = root.find("output")) read_output(*output, file.parent_path(), config);
  config.origin.waits = config.when_full == WhenFull::wait;
  if (const Setting* placement = root.find("placement")) read_placement(*placement, config);
  if (const Setting* latency = root.find("latency"))
    config.low_latency = latency->as(parse_low_latency);
  if (config.source)
    read_pattern(root, big_endian, sends || config.source->plays_pattern(), config);
  return config;
}

}  // namespace

std::optional<Gpu> Config::open_compute_gpu() const {
  if (device) {
    if (device->value == kCpu) return std::nullopt;
    return open_gpu(device->value, device->location);
  }
  const bool needs_cuda = memory.value == MemoryKind::pinned || memory.value == MemoryKind::device;
  return needs_cuda ? open_gpu(0, memory.location) : gpu::open_if_usable(0);
}

Gpu open_gpu(int index, const std::string& location) {
  try {
    return gpu::open(index);
  } catch (const InputError& error) {
    reject("{}: {}; write `auto` to use what this machine has", location, error.what());
  }
}

Config Config::load(const std::filesystem::path& file, std::span<const std::string> changes,
                    const OwnStages& own_stages, const GiveUp& stopped) {
  return of(Setting::load(file, changes), file, own_stages, stopped);
}

Config Config::of(const Setting& root, const std::filesystem::path& file,
                  const OwnStages& own_stages, const GiveUp& stopped) {
  Config config = read_all_but_stages(root, file, false, stopped);
  if (const Setting* stages = root.find("stages"))
    read_stages(*stages, own_stages, root.find("control") != nullptr, config);
  read_shift(root, config);
  return config;
}

Config Config::load_for_sender(const std::filesystem::path& file,
                               std::span<const std::string> changes) {
  return read_all_but_stages(Setting::load(file, changes), file, true, {});
}

}  // namespace headrace
