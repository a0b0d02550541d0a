#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "control/commands.hpp"
#include "core/guarded.hpp"
#include "engine/acquisition_counter.hpp"
#include "memory/outlet.hpp"
#include "record/file_outlet.hpp"
#include "report/report.hpp"

namespace headrace {

/// A relay's acquisitions, as the control server sees them, and their files.
///
/// The engine decides which frames belong to an acquisition. This class asks it for the boundaries,
/// and as an outlet gives the frames between a start and an end event to that acquisition's file.
/// An acquisition is over once its end event has come and its file is closed.
class Acquisitions final : public AcquisitionControl, public AcquisitionObserver {
 public:
  struct Options {
    RecordedStream stream;
    RecordOptions record;
    const FramePool& pool;
    WhenFull when_full;
    std::optional<int> gpu;
    bool quiet;
    /// Hands a boundary to the engine. Any thread may call it.
    std::function<void(RunBoundary)> request;
  };

  explicit Acquisitions(Options options) : options_(std::move(options)) {}
  Acquisitions(Acquisitions&&) = delete;
  ~Acquisitions() override;

  [[nodiscard]] Progress progress(std::uint64_t id) const override;
  [[nodiscard]] std::vector<Progress> latest(std::size_t count) const override;
  void on_over(std::function<void()> notify) override { on_over_.set(notify); }
  std::uint64_t arm(AcquisitionInfo info, const std::filesystem::path& path,
                    std::optional<Duration> timeout) override;
  void end(std::uint64_t id) override;

  void starting(bool armed) override;
  void count(const FrameCounts& frames, const PacketCounts& packets) override;

  [[nodiscard]] Outlet& outlet() { return outlet_; }
  /// Says why the relay ends, before the outlet does. An acquisition that is left fails with that.
  void note_failure(const std::string& error);
  [[nodiscard]] AcquisitionsReport report() const;

 private:
  struct Job {
    Progress progress;
    /// The file waits here from arming until the start event, which gives it to the writer.
    std::unique_ptr<Recording> file;
    std::unique_ptr<FileOutlet> writer;
    /// The latest change of the stages that the file was made with.
    SharedEvent change;
    bool crossed = false;
    bool ended = false;
    bool writing = false;
  };

  /// The two interfaces cannot be one object's, as each has an `end`.
  class Frames final : public Outlet {
   public:
    explicit Frames(Acquisitions& owner) : owner_(owner) {}

    void publish(SharedBatch batch) override { owner_.publish(std::move(batch)); }
    void announce(const SharedEvent& event) override { owner_.announce(event); }
    void end(std::uint64_t lost) override { owner_.close(lost); }
    void hurry(Time deadline) override { owner_.hurry(deadline); }
    [[nodiscard]] bool done() const override { return owner_.done(); }
    void join() override {}
    [[nodiscard]] GroupLedger ledger() const override { return {}; }

   private:
    Acquisitions& owner_;
  };

  void publish(SharedBatch batch);
  void announce(const SharedEvent& event);
  void close(std::uint64_t lost);
  void hurry(Time deadline);
  [[nodiscard]] bool done() const;
  [[nodiscard]] std::unique_ptr<Recording> create_file(const AcquisitionInfo& info,
                                                       const std::filesystem::path& path,
                                                       const SharedEvent& change) const;
  void note_closed(Job& job, const std::exception_ptr& error);
  void tell_of_end();

  // The caller of these holds the mutex.
  std::shared_ptr<Job> add_job(AcquisitionInfo info);
  [[nodiscard]] Job& find(std::uint64_t id) const;
  [[nodiscard]] static Progress progress_of(const Job& job);
  void begin_writing(Job& job, std::uint64_t lost_before);
  void request_end(const Job& job);
  /// Makes the job over if nothing more is awaited for it.
  void settle(Job& job);

  Options options_;
  Frames outlet_{*this};
  Guarded<std::function<void()>> on_over_;
  std::mutex arming_;  // One call of `arm` runs at a time.
  mutable std::mutex mutex_;
  std::condition_variable crossed_;
  std::deque<std::shared_ptr<Job>> jobs_;
  std::size_t metadata_bytes_ = 0;
  std::shared_ptr<Job> armed_;    // It awaits its start event.
  std::shared_ptr<Job> current_;  // It has had that, and awaits its end event.
  bool starts_armed_ = false;
  /// Writers whose threads are ending. They cannot be destroyed on those threads.
  std::vector<std::unique_ptr<FileOutlet>> retired_;
  SharedEvent change_;
  AcquisitionsReport totals_;
  Time deadline_ = Time::max();
  std::string failure_;
  bool closed_ = false;
};

}  // namespace headrace
