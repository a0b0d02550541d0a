#include "relay/acquisitions.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kJobsRemembered = 4096;
constexpr std::size_t kMetadataRemembered = 64 * kMiB;
constexpr Duration kLongestArming = 5s;

}  // namespace

Acquisitions::~Acquisitions() {
  on_over_.set({});
  // The writers' threads need the mutex to end, so it is released before they are awaited.
  std::vector<std::unique_ptr<FileOutlet>> writers;
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  writers = std::move(retired_);
  for (const auto& job : jobs_) writers.push_back(std::move(job->writer));
}

std::shared_ptr<Acquisitions::Job> Acquisitions::add_job(AcquisitionInfo info) {
  while ((jobs_.size() >= kJobsRemembered || metadata_bytes_ > kMetadataRemembered) &&
         jobs_.size() > 1 && jobs_.front()->progress.over()) {
    metadata_bytes_ -= jobs_.front()->progress.info.metadata.size();
    jobs_.pop_front();
  }
  metadata_bytes_ += info.metadata.size();
  const auto job = std::make_shared<Job>();
  job->progress.info = std::move(info);
  job->progress.info.id = jobs_.empty() ? 1 : jobs_.back()->progress.info.id + 1;
  jobs_.push_back(job);
  return job;
}

Acquisitions::Job& Acquisitions::find(std::uint64_t id) const {
  const std::uint64_t first = jobs_.empty() ? 1 : jobs_.front()->progress.info.id;
  if (id >= first && id - first < jobs_.size()) return *jobs_[id - first];
  if (id == 0 || id >= first) throw NotFound(fmt::format("there is no acquisition {}", id));
  throw NotFound(
      fmt::format("acquisition {} is forgotten; the oldest that is remembered is {}", id, first));
}

Progress Acquisitions::progress_of(const Job& job) {
  Progress progress = job.progress;
  if (!job.writer) return progress;
  const GroupCounts counts = job.writer->ledger().at(kFileGroup);
  progress.written = counts.delivered;
  progress.dropped = counts.lost();
  return progress;
}

Progress Acquisitions::progress(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  return progress_of(find(id));
}

std::vector<Progress> Acquisitions::latest(std::size_t count) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Progress> all;
  for (std::size_t i = jobs_.size() - std::min(count, jobs_.size()); i < jobs_.size(); ++i)
    all.push_back(progress_of(*jobs_[i]));
  return all;
}

AcquisitionsReport Acquisitions::report() const {
  const std::scoped_lock lock(mutex_);
  AcquisitionsReport report = totals_;
  if (jobs_.empty()) return report;
  const Progress latest = progress_of(*jobs_.back());
  report.latest = {latest.info,    latest.state_name(), latest.frames,
                   latest.written, latest.dropped,      latest.error};
  report.under_way = !latest.over();
  for (const auto& job : jobs_) {
    if (job->progress.over()) continue;
    const Progress progress = progress_of(*job);
    report.written += progress.written;
    report.dropped += progress.dropped;
  }
  return report;
}

std::unique_ptr<Recording> Acquisitions::create_file(const AcquisitionInfo& info,
                                                     const std::filesystem::path& path,
                                                     const SharedEvent& change) const {
  if (path.empty()) return nullptr;
  StreamInfo stream = options_.stream.info;
  if (change) stream.stages = change->stages;
  try {
    return Recording::create({path, false, options_.record, info}, stream, options_.stream.origin);
  } catch (const FileExists&) {
    throw Conflict(fmt::format(
        "{} or a file that belongs to it exists, and is never overwritten; choose another name",
        info.file));
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw Conflict(fmt::format("nothing was armed: {}", error.what()));
  }
}

std::uint64_t Acquisitions::arm(AcquisitionInfo info, const std::filesystem::path& path,
                                std::optional<Duration> timeout) {
  constexpr const char* kEnded = "the relay's source has ended, so nothing can be acquired";
  info.check();
  const std::scoped_lock one_at_a_time(arming_);
  std::unique_lock lock(mutex_);
  if (closed_ || deadline_ != Time::max()) throw Conflict(kEnded);
  for (const auto& job : jobs_ | std::views::reverse | std::views::take(2)) {
    if (job->progress.over()) continue;
    throw Conflict(
        fmt::format("acquisition {} is not over; wait for it, or end it", job->progress.info.id));
  }
  const SharedEvent change = change_;
  auto retired = std::exchange(retired_, {});
  lock.unlock();

  retired.clear();
  std::unique_ptr<Recording> file = create_file(info, path, change);

  lock.lock();
  if (closed_) throw Conflict(kEnded);
  const std::shared_ptr<Job> job = armed_ = add_job(std::move(info));
  job->file = std::move(file);
  job->change = change;
  options_.request({.next = job->progress.info, .timeout = timeout, .crossed = [this, job] {
                      const std::scoped_lock crossing(mutex_);
                      job->crossed = true;
                      crossed_.notify_all();
                    }});
  crossed_.wait_for(lock, kLongestArming, [&] { return job->crossed || closed_; });
  if (job->crossed) return job->progress.info.id;
  if (closed_) throw Conflict(kEnded);
  job->progress.error =
      "the relay could not be armed in time, as its consumers or its stages hold the stream back";
  request_end(*job);
  throw Conflict(job->progress.error);
}

void Acquisitions::request_end(const Job& job) {
  const auto applies = [this, id = job.progress.info.id] {
    const std::scoped_lock lock(mutex_);
    const std::shared_ptr<Job>& next_to_end = current_ ? current_ : armed_;
    return next_to_end && next_to_end->progress.info.id == id;
  };
  if (!job.ended) options_.request({.applies = applies, .error = job.progress.error});
}

void Acquisitions::end(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  request_end(find(id));
}

void Acquisitions::starting(bool armed) {
  const std::scoped_lock lock(mutex_);
  starts_armed_ = armed;
}

void Acquisitions::count(const FrameCounts& frames, const PacketCounts& packets) {
  const std::scoped_lock lock(mutex_);
  if (!current_) return;
  Progress& progress = current_->progress;
  progress.frames = frames;
  progress.packets = packets;
  if (packets.received + frames.complete + frames.incomplete > 0)
    progress.state = Progress::State::running;
}

void Acquisitions::publish(SharedBatch batch) {
  const std::scoped_lock lock(mutex_);
  if (current_ && current_->writer) current_->writer->publish(std::move(batch));
}

void Acquisitions::begin_writing(Job& job, std::uint64_t lost_before) {
  if (!job.file) return;
  try {
    job.writer = std::make_unique<FileOutlet>(
        std::move(job.file), options_.pool, options_.when_full, options_.gpu, lost_before,
        [this, &job](const std::exception_ptr& error) { note_closed(job, error); });
  } catch (const Error& error) {
    job.progress.error = error.what();
    return request_end(job);
  }
  job.writing = true;
  job.writer->hurry(deadline_);
  if (job.change != change_) job.writer->announce(change_);
}

void Acquisitions::announce(const SharedEvent& event) {
  std::unique_lock lock(mutex_);
  if (event->kind == StreamEvent::Kind::change) change_ = event;
  if (event->kind == StreamEvent::Kind::start) {
    AcquisitionInfo info = event->acquisition;
    // The file of a series is another relay's.
    if (!starts_armed_) info.file.clear();
    current_ = starts_armed_ ? std::exchange(armed_, nullptr) : add_job(info);
    AcquisitionInfo& known = current_->progress.info;
    known.frames = info.frames;
    metadata_bytes_ += info.metadata.size() - known.metadata.size();
    known.metadata = std::move(info.metadata);
    begin_writing(*current_, event->lost_before);
  }
  if (!current_) return;
  if (current_->writer) current_->writer->announce(event);
  if (event->kind != StreamEvent::Kind::end) return;
  const std::shared_ptr<Job> job = std::exchange(current_, nullptr);
  job->ended = true;
  if (job->progress.error.empty()) job->progress.error = event->error;
  if (job->writer) job->writer->end(event->lost_before);
  settle(*job);
  lock.unlock();
  tell_of_end();
}

void Acquisitions::note_closed(Job& job, const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  job.writing = false;
  if (error) {
    job.progress.error = message_of(error);
    if (!closed_) request_end(job);
  }
  settle(job);
  lock.unlock();
  tell_of_end();
}

void Acquisitions::settle(Job& job) {
  if (!job.ended || job.writing) return;
  Progress& progress = job.progress;
  progress = progress_of(job);
  if (job.writer) retired_.push_back(std::move(job.writer));
  if (!progress.info.file.empty())
    progress.dropped = std::max(progress.frames.published, progress.written) - progress.written;
  const bool failed = !progress.error.empty();
  const std::uint64_t counted =
      progress.frames.complete + progress.frames.incomplete + progress.frames.missing;
  if (!failed && counted < progress.info.frames)
    progress.warning = fmt::format("it ended after {} of {} frames", counted, progress.info.frames);
  // Only a source's own series can pass its count.
  if (progress.info.frames != 0 && counted > progress.info.frames) {
    progress.warning = fmt::format("the source announced {} frames, but its ids cover {}",
                                   std::exchange(progress.info.frames, counted), counted);
  }
  progress.state = failed ? Progress::State::failed : Progress::State::done;
  ++(failed ? totals_.failed : totals_.done);
  totals_.written += progress.written;
  totals_.dropped += progress.dropped;
  if (failed) return log::warn("acquisition {} failed: {}", progress.info.id, progress.error);
  const std::uint64_t lost = progress.frames.lost() + progress.dropped;
  if (lost > 0) {
    log::warn("acquisition {} lost {} frame(s)", progress.info.id, format_count(lost));
  } else if (!options_.quiet) {
    log::info("acquisition {} is done, with {} frame(s)", progress.info.id,
              format_count(progress.frames.published));
  }
}

void Acquisitions::tell_of_end() {
  on_over_.with([](const std::function<void()>& notify) {
    if (notify) notify();
  });
}

void Acquisitions::hurry(Time deadline) {
  const std::scoped_lock lock(mutex_);
  deadline_ = deadline;
  for (const auto& job : jobs_) {
    if (job->writer) job->writer->hurry(deadline);
  }
}

void Acquisitions::note_failure(const std::string& error) {
  const std::scoped_lock lock(mutex_);
  failure_ = error;
}

// The engine has ended its acquisition, unless it has failed or the acquisition never started.
void Acquisitions::close(std::uint64_t lost) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  if (armed_) begin_writing(*armed_, lost);
  for (const auto& job : {std::exchange(current_, nullptr), std::exchange(armed_, nullptr)}) {
    if (!job) continue;
    job->ended = true;
    if (job->progress.error.empty()) job->progress.error = failure_;
    if (job->writer) job->writer->end(lost);
    settle(*job);
  }
  crossed_.notify_all();
  lock.unlock();
  tell_of_end();
}

bool Acquisitions::done() const {
  const std::scoped_lock lock(mutex_);
  return closed_ &&
         std::ranges::all_of(jobs_, [](const auto& job) { return job->progress.over(); });
}

}  // namespace headrace
