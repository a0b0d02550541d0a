#include "relay/plan.hpp"
#include "config/assembly_rules.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "compute/backend.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/usable_memory.hpp"
#include "discovery/address_file.hpp"

namespace headrace {
namespace {

constexpr std::size_t kDefaultWindow = 32;
constexpr std::size_t kDefaultBatchBytes = 2 * kMiB;
// Each stage launches a kernel or gathers threads for each batch, so stages get larger batches. So
// does a GPU, as it fills 2 MiB in less time than a Python consumer needs for a batch.
constexpr std::size_t kLargeBatchBytes = 8 * kMiB;
// On a slow core, a call of a Python stage takes longer than a GPU needs to fill 8 MiB. Compression
// has a warp for each 8 KiB, so a batch of 8 MiB would leave half of a large GPU idle.
constexpr std::size_t kHugeBatchBytes = 32 * kMiB;
// Each frame of a batch also has metadata, which travels in one message.
constexpr std::size_t kMaxDefaultBatch = 4096;
constexpr std::size_t kMaxStageBytes = 4 * kGiB;
constexpr std::size_t kMinBatches = 4;
constexpr Duration kDefaultBatchTimeout = 2ms;
// Batches that are not full go out at most this often, since each has a cost for every consumer.
constexpr Duration kBatchSpacing = 500us;
constexpr Duration kLowLatencyBatchSpacing = 100us;

/// A quarter of the cores are left for receiving, assembling and consumers. With one or two cores,
/// none is left for a thread to take the work to.
unsigned default_threads(std::size_t cores) {
  constexpr std::size_t kMostByDefault = 32;
  return cores <= 2 ? 0 : static_cast<unsigned>(std::min(cores * 3 / 4, kMostByDefault));
}

std::size_t default_ring_bytes(const Source& source, bool has_gpu) {
  // A thread that reads many feeds receives no more than one that reads a few.
  constexpr std::size_t kWholeRingsPerThread = 4;
  const std::size_t mebibytes = std::size_t{source.is_live() ? 64U : 16U} * (has_gpu ? 4 : 1);
  const std::size_t share =
      mebibytes * kWholeRingsPerThread * source.thread_count() / std::max(source.ring_count(), 1U);
  return std::max(Feed::kMinRingBytes, std::min(mebibytes, share) * kMiB);
}

void check_address_file(const Located<std::filesystem::path>& file) {
  try {
    AddressFile::check(file.value);
  } catch (const InputError& error) {
    reject("{}: {}", file.location, error.what());
  }
}

std::size_t memory_bound(const Config& config) {
  return config.pool_bytes ? config.pool_bytes->value : 4 * kGiB;
}

}  // namespace

std::uint32_t window_of(const Config& config) {
  const std::size_t slot = BackendSpec::slot_bytes_for(config.layout->frame_bytes());
  // If frames of one packet go round the ports, each port's progress is a whole round behind.
  const std::size_t wanted = std::max<std::size_t>(kDefaultWindow, config.source->feed_count());
  return config.window.value_or(
      std::clamp<std::size_t>(memory_bound(config) / 4 / slot, 1, wanted));
}

Plan::Plan(const Config& config) {
  if (config.address_file) check_address_file(*config.address_file);
  choose_device(config);
  config.chain.check_device(gpu.has_value());
  frame_bytes = static_cast<std::uint32_t>(config.chain.input_bytes());
  receive_threads = config.source ? config.source->thread_count() : 1;
  if (config.source) plan_assembly(config);
  // The engine and the hub each have a thread too.
  affinity = CpuAffinity(config, gpu, receive_threads + 2);
  if (!gpu)
    compute_threads = config.compute_threads.value_or(default_threads(affinity.cores.size()));
  divide_memory(config);
  check_that_it_fits(config);
  choose_timing(config);
}

void Plan::plan_assembly(const Config& config) {
  rules = assembly_rules_of(*config.layout);
  rules.element_bytes = static_cast<std::uint32_t>(size_of(config.chain.input.dtype));
  rules.incomplete = config.incomplete;
  rules.timeout = config.timeout;
  rules.ports = config.source->feed_count();
  rules.lists_flagged = config.chain.flag_reader() != nullptr || config.origin.lists_high_gain;
  // Defaults shrink to fit large frames or a small pool. Values from the file never do.
  rules.window = window_of(config);
  config.source->check_memory(gpu_index());
  ring_bytes = config.ring_bytes.value_or(default_ring_bytes(*config.source, gpu.has_value()));
  all_ring_bytes = config.source->ring_count() * ring_bytes;
}

void Plan::choose_timing(const Config& config) {
  // Nobody waits for a capture, and its first frames may be as far out of order as any others.
  if (!config.origin.recorded) {
    const Grace usual = config.low_latency ? kLowLatencyGrace : kUsualGrace;
    rules.grace =
        config.grace ? Grace{*config.grace, std::max(*config.grace, usual.lagging)} : usual;
  }
  batch_timing.timeout = config.batch_timeout.value_or(kDefaultBatchTimeout);
  if (config.low_latency) {
    batch_timing.spacing = kLowLatencyBatchSpacing;
    polling_threads = std::min(rules.ports, receive_threads) + (config.listen ? 2 : 1);
  } else if (!config.batch_timeout && (config.is_live() || config.frame_source)) {
    batch_timing.spacing = kBatchSpacing;
  }
}

void Plan::choose_device(const Config& config) {
  const auto& [wanted, location] = config.memory;
  gpu = config.open_compute_gpu();
  if (!gpu && wanted == MemoryKind::device) {
    reject(
        "{}: the CPU cannot write device memory; choose pinned or host, or change compute.device",
        location);
  }
  if (!gpu && wanted == MemoryKind::pinned) cuda_device = open_gpu(0, location).index;
  pool_memory = wanted == MemoryKind::automatic ? gpu::best_memory(gpu) : wanted;
  if (!gpu) return;
  cuda_device = gpu->index;
  packet_memory = MemoryKind::pinned;
  // The GPU can write host memory only once it is pinned.
  if (pool_memory == MemoryKind::host) pool_memory = MemoryKind::pinned;
  // Files, the network and decompression all need compressed frames on the host.
  if (wanted == MemoryKind::automatic && is_compressed(config.stream))
    pool_memory = MemoryKind::pinned;
}

void Plan::divide_memory(const Config& config) {
  const std::size_t frame = config.chain.output_bytes();
  const std::size_t slot = BackendSpec::slot_bytes_for(frame_bytes);
  const std::size_t bound = memory_bound(config);
  const std::size_t widest = config.chain.widest_bytes();
  std::size_t default_batch =
      gpu || (compute_threads > 0 && config.runs_chain) ? kLargeBatchBytes : kDefaultBatchBytes;
  const bool compresses = config.runs_chain && is_compressed(config.stream);
  if (gpu && (config.chain.gives_results() || compresses)) default_batch = kHugeBatchBytes;
  batch = config.batch.value_or(std::clamp<std::size_t>(
      std::min(default_batch / frame_bytes, bound / 16 / widest), 1, kMaxDefaultBatch));
  if (config.runs_chain && batch * widest > kMaxStageBytes) {
    reject("a batch of {} would take {} in the stages, and may take {}; lower compute.batch", batch,
           format_size(batch * widest), format_size(kMaxStageBytes));
  }
  const std::size_t min_pool = kMinBatches * batch * frame;
  const std::size_t min_bytes = (config.source ? rules.min_slots() * slot : 0) + min_pool;
  if (config.pool_bytes && min_bytes > bound && !config.source) {
    reject("{}: {} is too small: batches of {} need {}. Raise it, or lower compute.batch",
           config.pool_bytes->location, format_size(bound), batch, format_size(min_bytes));
  }
  if (config.pool_bytes && min_bytes > bound) {
    reject(
        "{}: {} is too small: a window of {} frames and batches of {} need {}. Raise it, or lower "
        "assemble.window or compute.batch",
        config.pool_bytes->location, format_size(bound), rules.window, batch,
        format_size(min_bytes));
  }

  if (config.source) allot_slots(config.pool_bytes ? (bound - min_bytes) / 4 : SIZE_MAX);

  constexpr std::size_t kMaxFramesByDefault = 1U << 18U;  // Each frame also needs metadata.
  const std::size_t gpu_pool = pool_memory == MemoryKind::device ? 2 * kGiB : kGiB;
  const std::size_t default_pool =
      std::min(gpu ? gpu_pool : 256 * kMiB, kMaxFramesByDefault * frame);
  pool_bytes = config.pool_bytes ? bound - (slots + joined_slots) * slot
                                 : std::max(default_pool, 2 * min_pool);
  pool_bytes -= pool_bytes % frame;
}

void Plan::allot_slots(std::size_t most_bytes) {
  const std::size_t slot = BackendSpec::slot_bytes_for(rules.frame_bytes);
  const auto slots_in = [&](std::size_t bytes) {
    return static_cast<std::uint32_t>(
        std::min(std::min(bytes, most_bytes) / slot, Work::kMaxFinishes));
  };
  // Spare slots let the other ports run ahead while one port's thread is delayed. Thousands of
  // small open frames would slow assembly down, and would hold far less than the packet rings do.
  const bool spare = rules.ports > 1 && slot > kSmallFrameBytes;
  rules.slots = rules.min_slots() + (spare ? slots_in((gpu ? 256 : 32) * kMiB) : 0);
  // A closed frame keeps its slot until its work is submitted. With too few slots, small frames
  // would be submitted a few at a time.
  slots = rules.slots + slots_in(kDefaultBatchBytes);
  joined_slots = 2 * slot <= Fragment::kMaxCoalescedBytes ? slots_in(4 * kMiB) : 0;
}

void Plan::check_that_it_fits(const Config& config) const {
  struct Need {
    std::size_t bytes;
    bool on_device;
    const char* key;
  };
  constexpr std::size_t kMetadataBytes = 128;
  const std::array<Need, 4> needs{
      {{all_ring_bytes, false, "packets (source.ring)"},
       {(slots + joined_slots) * BackendSpec::slot_bytes_for(rules.frame_bytes), gpu.has_value(),
        "open frames (assemble.window)"},
       {pool_bytes, pool_memory == MemoryKind::device, "the pool (output.pool, compute.batch)"},
       {pool_bytes / config.chain.output_bytes() * kMetadataBytes, false, "its frames' metadata"}}};
  const auto check = [&](bool on_device, std::size_t available, const char* whose) {
    std::size_t total = 0;
    std::vector<std::string> parts;
    for (const Need& need : needs) {
      if (need.on_device != on_device || need.bytes == 0) continue;
      total += need.bytes;
      parts.push_back(fmt::format("{} for {}", format_size(need.bytes), need.key));
    }
    if (total <= available) return;
    reject("the buffers do not fit the {} that {}: {}; lower the largest", format_size(available),
           whose, fmt::join(parts, ", "));
  };
  check(false, usable_memory(), "this process may use");
  if (gpu) check(true, gpu->memory_bytes, "the GPU has");
}

std::string Plan::device() const { return gpu ? fmt::format("cuda:{}", gpu->index) : "cpu"; }

std::string Plan::describe_polling() const {
  return fmt::format("{} threads poll, which keeps as many cores busy", polling_threads);
}

std::string Plan::describe_input(const Config& config) const {
  const char* const incomplete =
      config.incomplete == Incomplete::deliver ? "delivered" : "discarded";
  if (config.frame_source) {
    const StreamInfo& given = config.frame_source->stream();
    const char* const sized = given.sparse ? "sparse " : "compressed ";
    return fmt::format("source    {}\nframes    {}{} ({}); incomplete frames are {}\n",
                       config.frame_source->describe(), config.chain.sized_input ? sized : "",
                       config.chain.input.text(), format_size(config.chain.input.bytes()),
                       incomplete);
  }
  const std::string text = fmt::format(
      "source    {}; {} of packet buffers a {}\n", config.source->describe(),
      format_size(ring_bytes),
      config.source->thread_count() < config.source->feed_count() ? "socket" : "thread");
  return text +
         fmt::format("assemble  {} ({}); window {}, timeout {:g} ms; incomplete frames are {}\n",
                     config.chain.input.text(), format_size(rules.frame_bytes), rules.window,
                     1e3 * in_seconds(rules.timeout), incomplete);
}

std::string Plan::describe(const Config& config) const {
  std::string text = describe_input(config);
  const std::string workers = compute_threads > 0 ? fmt::format("{} thread(s)", compute_threads)
                              : config.chain.gives_results() ? "on a thread of its own"
                                                             : "on the engine's thread";
  text += fmt::format("compute   {} ({}), in batches of {}\n", device(), gpu ? gpu->name : workers,
                      batch);
  for (const Stage& stage : config.chain.stages) {
    text += fmt::format("stage     {} {} -> {}{}\n", stage.info.type, stage.info.parameters,
                        stage.sized ? fmt::format("{} ", stage.sized->adjective) : "",
                        stage.output.text());
  }
  text += fmt::format("cores     {} ({})\n", format_cores(affinity.cores), affinity.reason);
  if (config.low_latency) text += fmt::format("latency   low; {}\n", describe_polling());
  return text + fmt::format("output    {}; {} of {} memory; when full, {}\n",
                            config.listen ? config.listen->text() : "no listener",
                            format_size(pool_bytes), name_of(pool_memory),
                            config.when_full == WhenFull::drop ? "drop" : "wait");
}

}  // namespace headrace
