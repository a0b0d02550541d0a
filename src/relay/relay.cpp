#include "relay/relay.hpp"

#include <algorithm>
#include <deque>
#include <ranges>
#include <thread>
#include <utility>

#include "core/headroom.hpp"
#include "core/log.hpp"
#include "core/polling.hpp"
#include "discovery/advertised_address.hpp"
#include "record/file_outlet.hpp"
#include "record/format_table.hpp"
#include "report/diagnosis.hpp"
#include "source/arrival_clock.hpp"

namespace headrace {
namespace {

constexpr Duration kPollInterval = 20ms;
constexpr std::size_t kHealthWindowSeconds = 5;

void tell_of_polling(const Plan& plan, bool quiet) {
  if (!quiet) log::info("low latency: {}", plan.describe_polling());
  const std::string shortage =
      shortage_of_cores("the relay", plan.polling_threads, plan.affinity.cores.size());
  if (!shortage.empty()) log::warn("{}", shortage);
}

/// Frames' times never step, so they are off by any step of the time of day since the start.
void warn_of_clock_step(Duration& known_offset) {
  const Duration offset = ArrivalClock().offset();
  if (std::chrono::abs(offset - known_offset) < 1ms) return;
  known_offset = offset;
  log::warn(
      "the system's time has been set, and frames' times, which never step, are now {:.3f} s {} "
      "it; restart the relay to follow it, and let the clock settle before starting",
      in_seconds(std::chrono::abs(offset)), offset > 0s ? "behind" : "ahead of");
}

/// Runs `step`, and puts what it throws into `error` unless an earlier error is there.
template <typename Step>
void keep_first_error(std::exception_ptr& error, Step step) {
  try {
    step();
  } catch (const std::exception&) {
    if (!error) error = std::current_exception();
  }
}

}  // namespace

Relay::Relay(Config config, const std::optional<SaveOptions>& save)
    : config_(std::move(config)), plan_(config_), save_(save) {
  if (save_) {
    save_->record = config_.record;
    save_->check();
    check_format_holds(*save_, {config_.stream, config_.origin});
  }
  if (!plan_.affinity.warning.empty()) log::warn("{}", plan_.affinity.warning);
  if (config_.low_latency) tell_of_polling(plan_, config_.quiet);
  for (const auto line : std::views::split(plan_.describe(config_), '\n')) {
    if (!line.empty()) log::debug("{}", std::string_view(line.begin(), line.end()));
  }
  const BackendSpec spec{plan_.frame_bytes, plan_.slots + plan_.joined_slots, config_.transform};
  const CpuOptions on_cpu{plan_.compute_threads, [this] { doorbell_.notify(); }};
  auto backend = plan_.gpu ? make_cuda_backend(spec, *plan_.gpu) : make_cpu_backend(spec, on_cpu);
  if (config_.listen) {
    hub_ = Hub::open({.listen = config_.listen,
                      .stream = config_.stream,
                      .origin = config_.origin,
                      .batch_bytes = std::uint64_t{plan_.batch} * config_.chain.output_bytes(),
                      .when_full = config_.when_full,
                      .close_timeout = config_.close_timeout.value_or(30s),
                      .memory = plan_.pool_memory,
                      .pool_bytes = plan_.pool_bytes,
                      .gpu = plan_.cuda_device,
                      .devices = config_.devices,
                      .rails = config_.rails,
                      .token = config_.token,
                      .require = config_.require,
                      .max_consumers = config_.max_consumers,
                      .log = log::Logger(config_.quiet ? log::only_warnings : Log())});
    hub_->set_low_latency(config_.low_latency);
    if (config_.announce) hub_->set_announced(config_.announce->name);
    outlets_.push_back(hub_.get());
  } else {
    own_pool_ = std::make_unique<FramePool>(Buffer(plan_.pool_memory, plan_.pool_bytes));
  }
  if (config_.stream2) {
    stream2_ = open_stream2_outlet(*config_.stream2,
                                   {config_.stream, config_.origin, pool(), config_.when_full,
                                    config_.close_timeout, plan_.cuda_device});
    outlets_.push_back(stream2_.get());
  }
  if (config_.history) {
    history_ = History::open(*config_.history, config_.record, {config_.stream, config_.origin},
                             pool(), plan_.cuda_device);
    outlets_.push_back(history_.get());
  }
  acquisitions_ = std::make_unique<Acquisitions>(
      Acquisitions::Options{{config_.stream, config_.origin},
                            config_.record,
                            pool(),
                            config_.when_full,
                            plan_.cuda_device,
                            config_.quiet,
                            [this](const RunBoundary& boundary) {
                              scheduler_->post([this, boundary] { input_->request(boundary); });
                            }});
  outlets_.push_back(&acquisitions_->outlet());
  const BatchBuilder::Options building{config_.chain,
                                       config_.runs_chain,
                                       plan_.batch,
                                       plan_.gpu_index(),
                                       pool(),
                                       [this](const SharedBatch& batch) {
                                         for (Outlet* outlet : outlets_) outlet->publish(batch);
                                         if (dashboard_) dashboard_->observe(*batch);
                                       }};
  scheduler_ = std::make_unique<WorkScheduler>(
      WorkScheduler::Options{plan_.slots, plan_.batch_timing, building, plan_.joined_slots,
                             config_.origin.lists_high_gain,
                             [this](const SharedEvent& event) {
                               const SharedEvent whole = stage_changes_->with_own_stages(event);
                               for (Outlet* outlet : outlets_) outlet->announce(whole);
                             },
                             [this] { doorbell_.notify(); }},
      std::move(backend));
  stage_changes_ = std::make_unique<StageChanges>(config_, plan_.cuda_device, *scheduler_);
  input_ = (config_.source ? make_packet_input : make_frame_input)(config_, plan_, *scheduler_,
                                                                   doorbell_, *acquisitions_);
  if (config_.metrics && !config_.quiet) {
    std::vector<ArrayType> inputs;
    inputs.reserve(config_.chain.stages.size());
    for (const Stage& stage : config_.chain.stages)
      inputs.push_back({stage.input.dtype, stage.input.shape});
    dashboard_ =
        std::make_unique<Dashboard>(Dashboard::Options{.address = *config_.metrics,
                                                       .name = config_.file.filename(),
                                                       .stream = config_.stream,
                                                       .sampling = config_.origin.sampling,
                                                       .stage_inputs = std::move(inputs),
                                                       .token = config_.token,
                                                       .recorded_times = config_.origin.recorded,
                                                       .memory = plan_.pool_memory,
                                                       .gpu = plan_.cuda_device});
    dashboard_->show(report());
    log::info("live page and /metrics on http://{}", dashboard_->address().as_destination().text());
  }
  if (config_.control) {
    control_ =
        ControlServer::open(*config_.control, {*acquisitions_, *stage_changes_, history_.get()});
    log::info("control on http://{}", control_->address().as_destination().text());
  }
  if (!hub_ || config_.quiet) return;
  advertise();
  log::info("listening on {}", hub_->address().text());
}

void Relay::advertise() {
  if (!config_.address_file && !config_.announce) return;
  const HostPort address = advertised_address(hub_->address(), hub_->context(), config_.advertise);
  if (config_.address_file) {
    address_file_.emplace(config_.address_file->value, address);
    log::info("wrote {} to {}", address.text(), config_.address_file->value.string());
  }
  if (config_.announce) announcer_.emplace(*config_.announce, address, log::Logger());
}

Relay::~Relay() {
  input_->abandon();
  scheduler_->abandon();
  scheduler_->refuse_posted();
}

Address Relay::address() const {
  if (!hub_) fail("this pipeline has no listener; give it output.listen");
  return hub_->address();
}

Address Relay::control_address() const {
  if (!control_) fail("this pipeline takes no commands; give it a `control` section");
  return control_->address();
}

bool Relay::await_consumers(const std::atomic<bool>& stop) const {
  if (config_.wait_for > 0 && !config_.quiet) {
    log::info("waiting for {} consumer(s), such as: headrace recv {}", config_.wait_for,
              hub_->address().as_destination().text());
  }
  if (plan_.cuda_device) gpu::use(*plan_.cuda_device);
  Ticker refreshing(1s);
  while (config_.wait_for > 0 && hub_->consumers() < config_.wait_for && !stop) {
    if (hub_->done()) hub_->join();
    scheduler_->run_posted();
    if (dashboard_ && refreshing.due()) dashboard_->show(report());
    std::this_thread::sleep_for(kPollInterval);
  }
  return !stop;
}

void Relay::start_recording() {
  if (!save_) return;
  file_ = std::make_unique<FileOutlet>(Recording::create(*save_, config_.stream, config_.origin),
                                       pool(), config_.when_full, plan_.cuda_device);
  outlets_.push_back(file_.get());
}

void Relay::open_source() {
  const std::string names = input_->open();
  // The recording starts only now, so that a source which cannot open leaves no file behind.
  start_recording();
  // The engine starts last, since it would wait for ever for a lane whose thread could not start.
  input_->start_threads();
  engine_thread_ = std::make_unique<NamedThread>("hr-engine", [this] {
    if (plan_.cuda_device) gpu::use(*plan_.cuda_device);
    const log::Logger logger;
    const Polling polling(config_.low_latency, &logger);
    input_->run_engine();
  });
  ready_ = true;
  if (config_.quiet) return;
  log::info("ready on {} ({} memory), reading {}", plan_.device(), name_of(plan_.pool_memory),
            names);
}

void Relay::begin_stopping() {
  if (closing_deadline_) return;
  const Time deadline = now() + config_.close_timeout.value_or(5s);
  closing_deadline_ = deadline;
  tell_of_stopping();
  input_->stop();
  for (Outlet* outlet : outlets_) outlet->hurry(deadline);
}

void Relay::start(const std::atomic<bool>& stop) {
  if (config_.wait_for > 0) started_();
  if (await_consumers(stop)) {
    open_source();
    if (config_.wait_for == 0) started_();
  } else if (std::error_code ignored; save_ && std::filesystem::exists(save_->path, ignored)) {
    log::warn("the source never opened, so {} is still the old file", save_->path.string());
  } else {
    start_recording();
  }
}

std::exception_ptr Relay::await_engine(std::optional<Time> end,
                                       const std::function<void()>& supervise) {
  bool cancelled = false;
  for (; !engine_thread_->done(); supervise()) {
    // An outlet that is done this early has failed.
    const bool failed = std::ranges::any_of(outlets_, &Outlet::done) || input_->failed();
    if (failed || now() >= end.value_or(Time::max())) begin_stopping();
    if (hub_ && hub_->done()) scheduler_->abandon();
    // Past the deadline, the outlets would drop whatever a slow stage still gave them.
    const bool overdue = now() >= closing_deadline_.value_or(Time::max());
    if (!config_.chain.gives_results() || !(failed || overdue) || std::exchange(cancelled, true))
      continue;
    scheduler_->cancel();
    if (!failed)
      log::warn(
          "the stages did not finish within output.close_timeout, so the frames that wait for them "
          "are discarded");
  }
  std::exception_ptr error;
  // A hub that has failed makes the engine fail too, so its error comes first.
  if (hub_ && hub_->done()) keep_first_error(error, [&] { hub_->join(); });
  keep_first_error(error, [&] { engine_thread_->join(); });
  cut_short_ = cancelled || engine_thread_->failed();
  return error;
}

EngineCounters Relay::counters() const {
  EngineCounters counters = input_->counters();
  FrameCounts& frames = counters.assembly.frames;
  const std::uint64_t processed = frames.vetoed + frames.merged + frames.published;
  if (cut_short_) frames.discarded = frames.complete + frames.incomplete - processed;
  return counters;
}

std::exception_ptr Relay::end_outlets(std::exception_ptr error,
                                      const std::function<void()>& supervise) {
  const std::uint64_t lost = counters().assembly.frames.lost();
  if (error) acquisitions_->note_failure(message_of(error));
  address_file_.reset();
  if (announcer_) announcer_->withdraw();
  // The hub ends last, so that its consumers also hear of a file whose last write fails.
  for (Outlet* outlet : outlets_) {
    if (outlet == hub_.get()) continue;
    outlet->end(lost);
    while (!outlet->done()) supervise();
    keep_first_error(error, [&] { outlet->join(); });
  }
  if (!hub_) return error;
  if (error) {
    hub_->end_in_failure(lost, message_of(error), !engine_thread_ || engine_thread_->failed());
  } else {
    hub_->end(lost);
  }
  for (Time notice_due = now() + 1s; !hub_->done(); supervise()) {
    if (now() < notice_due || config_.quiet) continue;
    log::info("waiting for consumers to finish (see output.close_timeout)");
    notice_due = Time::max();
  }
  keep_first_error(error, [&] { hub_->join(); });
  return error;
}

void Relay::run(const std::atomic<bool>& stop, std::optional<Duration> duration,
                const std::function<void(const Report&)>& progress) {
  std::exception_ptr error;
  keep_first_error(error, [&] { start(stop); });
  const Time opened = now();
  OverloadWatch watch;
  Ticker reporting(1s);
  reporting.due(opened);
  bool explained = false;
  Duration clock_offset{};
  std::deque<Report> recent;
  const auto report_with_health = [&]() -> const Report& {
    if (recent.size() > kHealthWindowSeconds) recent.pop_front();
    Report& latest = recent.emplace_back(report());
    latest.health = health_of(latest, recent.front());
    if (dashboard_) dashboard_->show(latest);
    return latest;
  };
  report_with_health();
  const auto supervise = [&] {
    std::this_thread::sleep_for(kPollInterval);
    const Time time = now();
    if (stop) begin_stopping();
    if (!reporting.due(time)) return;
    const Report& current = report_with_health();
    if (!closing_deadline_) watch.look(current, time);
    if (current.live && config_.source) warn_of_clock_step(clock_offset);
    if (current.packets.received > 0 && current.packets.placed == 0 &&
        !std::exchange(explained, true)) {
      for (const std::string& why : current.notes) log::warn("{}", why);
    }
    progress(current);
  };

  if (engine_thread_)
    error =
        await_engine(duration ? std::optional(deadline_after(*duration)) : std::nullopt, supervise);
  scheduler_->refuse_posted();
  tell_of_stopping();
  if (error) input_->abandon();
  keep_first_error(error, [&] { input_->join(); });
  if (error) begin_stopping();
  error = end_outlets(error, supervise);
  if (error) std::rethrow_exception(error);
}

Report Relay::report() const {
  const EngineCounters engine = counters();
  const AssemblyCounters& assembly = engine.assembly;
  Report report;
  report.frames = assembly.frames;
  report.restarts = assembly.restarts;
  report.device = plan_.device();
  report.memory = name_of(plan_.pool_memory);
  report.frame_bytes = config_.chain.input.bytes();
  report.published_bytes = engine.published_bytes;
  report.stages = scheduler_->stage_loads();
  report.elapsed = engine.elapsed;
  report.live = config_.is_live();
  report.outputs_stalled = now() - scheduler_->last_stalled() < 2s;
  Hub::Status status = hub_ ? hub_->status() : Hub::Status();
  report.pool = {plan_.pool_bytes, plan_.pool_bytes - pool().free_bytes(), status.quarantined};
  report.cores = format_cores(plan_.affinity.cores);
  report.connections = std::move(status.connections);
  report.turnaround = status.turnaround;
  report.groups = std::move(status.groups);
  report.before_joining = std::move(status.before_joining);
  report.groups.try_emplace(kDefaultGroup, GroupCounts{.no_consumer = report.frames.published});
  for (const Outlet* outlet : outlets_) {
    if (outlet == hub_.get()) continue;
    for (const auto& [name, counts] : outlet->ledger()) report.groups[name] = counts;
  }
  report.acquisitions = acquisitions_->report();
  report.acquisitions.can_be_armed = config_.control.has_value();
  input_->complete(report, engine);
  return report;
}

}  // namespace headrace
