#pragma once

#include <memory>
#include <string>

#include "engine/acquisition_counter.hpp"
#include "engine/engine_counters.hpp"
#include "engine/work_scheduler.hpp"
#include "relay/plan.hpp"
#include "report/report.hpp"

namespace headrace {

/// The way from a relay's source to its work scheduler: the feeds, the threads that read them, and
/// the engine's loop. There is one kind for packets and one for frames.
class Input {
 public:
  virtual ~Input() = default;

  /// Opens the source, and returns what it reads, for the log.
  virtual std::string open() = 0;
  virtual void start_threads() = 0;
  /// The engine's thread calls this. It returns when the source has ended, and all its frames are
  /// accounted for.
  virtual void run_engine() = 0;
  /// Puts a boundary after all that has arrived by now. Call it in a task of the scheduler.
  virtual void request(RunBoundary boundary) = 0;
  /// Asks the source to end, after what has already arrived.
  virtual void stop() = 0;
  /// Makes the threads end even if the engine takes nothing more.
  virtual void abandon() = 0;
  /// Whether a thread has ended with an error.
  [[nodiscard]] virtual bool failed() const = 0;
  /// Waits for the threads, and throws the first of their errors.
  virtual void join() = 0;

  [[nodiscard]] virtual EngineCounters counters() const = 0;
  /// Adds what only this kind of input knows. Any thread may call this and `counters`.
  virtual void complete(Report& report, const EngineCounters& counters) const = 0;
};

/// These allocate the feeds' buffers, but do not open the source. The input must outlive the
/// scheduler, which holds those buffers, and the other arguments must outlive the input.
std::unique_ptr<Input> make_packet_input(const Config& config, const Plan& plan,
                                         WorkScheduler& scheduler, Doorbell& doorbell,
                                         AcquisitionObserver& observer);
std::unique_ptr<Input> make_frame_input(const Config& config, const Plan& plan,
                                        WorkScheduler& scheduler, Doorbell& doorbell,
                                        AcquisitionObserver& observer);

}  // namespace headrace
