// Searches for the highest rate at which a receiver loses nothing, as in RFC 2544.
#pragma once

#include <memory>

#include "config/config.hpp"
#include "machine/child.hpp"
#include "tools/bench/options.hpp"
#include "tools/send/player.hpp"

namespace headrace::bench {

/// Returns where to send a pipeline's packets. The target has no addresses if the source does not
/// read from a network.
inline SendTarget target_of(const Config& config) {
  return config.source->send_target().value_or(SendTarget());
}

class Receiver {
 public:
  virtual ~Receiver() = default;

  /// The addresses that it listens on, if it uses UDP sockets.
  [[nodiscard]] virtual std::vector<Address> ports() const = 0;
  /// Returns how much has arrived, in a unit of which a frame has `progress_per_frame`. Throws
  /// Error if the receiver has failed.
  virtual std::uint64_t progress() = 0;
  [[nodiscard]] virtual std::uint64_t progress_per_frame() const { return 1; }
  /// A count that rises soon after a packet is lost, so that a trial which has failed ends early.
  /// It may be as old as the last call of `progress`.
  virtual std::uint64_t losses() { return 0; }
  /// Says where packets have been lost so far, if the receiver can tell.
  [[nodiscard]] virtual std::string describe_losses() const { return {}; }
  [[nodiscard]] virtual const Child* child() const { return nullptr; }
};

/// Sends a pipeline's test pattern to a receiver in a series of trials. Frame ids continue from one
/// trial to the next, so that the receiver sees no restart.
class LoadGenerator {
 public:
  struct Outcome {
    bool lossless;
    /// This is timed until the last byte was received, so that buffering cannot inflate it.
    double received_gbit;
    double sent_gbit;
    double cores;
    Duration elapsed;
    /// The rate in each of the equal parts into which the trial was divided.
    std::vector<double> parts;
  };
  struct Load {
    /// The threads that send to each UDP port, each from a socket of its own.
    unsigned senders = 1;
    /// A rate is held for at least this many frames, unless the options shorten the hold.
    std::uint64_t min_held_frames = 0;
    /// Where raw Ethernet frames are sent from.
    std::string interface;
  };

  LoadGenerator(const Config& config, Receiver& receiver, Load load);

  /// If `gbit` is 0, it sends as fast as it can. PlayOptions describes `pace_each_frame`.
  Outcome trial(double gbit, std::uint64_t frames, bool pace_each_frame = false);
  /// Finds a lossless rate by bisection with short trials, and then lowers it until it holds for
  /// one long trial. The measurement's runs are the parts of that trial.
  Measurement search(const Options& options);
  [[nodiscard]] std::uint64_t frames_for(double gbit, Duration span) const;

 private:
  [[nodiscard]] PlayOptions play_options(double gbit) const;
  /// Returns the highest rate at which a short trial lost nothing.
  double bisect(const Options& options);

  const Config& config_;
  Receiver& receiver_;
  Load load_;
  std::uint64_t parts_ = 1;
  bool ever_lost_ = false;
  std::uint64_t next_frame_ = 0;
  std::uint64_t epoch_ = fresh_epoch();
};

/// These baselines use the same threads, buffers and offloads as the pipeline's source, but only
/// count what arrives.
std::unique_ptr<Receiver> make_bare_sockets(const Config& config);
std::unique_ptr<Receiver> make_bare_rings(const Config& config);
std::unique_ptr<Receiver> make_bare_xdp_sockets(const Config& config);
/// These sockets keep their bytes until the current GPU has fetched them, as the relay must.
std::unique_ptr<Receiver> make_sockets_to_gpu(const Config& config);
/// Throws Error if spead2 cannot be started.
std::unique_ptr<Receiver> make_spead2_receiver(const Config& config);

}  // namespace headrace::bench
