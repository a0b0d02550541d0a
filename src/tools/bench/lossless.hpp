// The highest rate at which a receiver loses nothing, found by search as in RFC 2544.
#pragma once

#include <memory>

#include "config/config.hpp"
#include "machine/child.hpp"
#include "tools/bench/options.hpp"

namespace headrace::bench {

/// Where a row's sender sends. It has no addresses for a source that takes no packets from a
/// network.
inline SendTarget target_of(const Config& config) {
  return config.source->send_target().value_or(SendTarget());
}

class Receiver {
 public:
  virtual ~Receiver() = default;

  /// Of a udp source.
  [[nodiscard]] virtual std::vector<Address> ports() const = 0;
  /// How much has arrived, in a unit of its own. Throws Error if the receiver has failed.
  virtual std::uint64_t progress() = 0;
  [[nodiscard]] virtual std::uint64_t progress_per_frame() const { return 1; }
  [[nodiscard]] virtual const Child* child() const { return nullptr; }
};

/// Sends a pipeline's test pattern to a receiver, in trials whose frame ids follow on.
class LoadGenerator {
 public:
  struct Outcome {
    bool lossless;
    /// Until the last byte was received, so that what buffers soak up adds nothing.
    double received_gbit;
    double sent_gbit;
    double cores;
  };

  /// Raw frames leave by `interface`.
  LoadGenerator(const Config& config, Receiver& receiver, std::string interface = {});

  /// A `gbit` of 0 is as fast as the sender can. `pace_each_frame` is as in PlayOptions.
  Outcome trial(double gbit, std::uint64_t frames, bool pace_each_frame = false);
  /// With `confirmation_frames`, the rate must also hold for so many.
  Measurement search(const Options& options, std::uint64_t confirmation_frames = 0);
  [[nodiscard]] std::uint64_t frames_for(double gbit, Duration span) const;

 private:
  const Config& config_;
  Receiver& receiver_;
  std::string interface_;
  std::uint64_t next_frame_ = 0;
  std::uint64_t epoch_ = fresh_epoch();
};

/// Baselines, with the threads, buffers and offloads of the pipeline's source. They only count.
std::unique_ptr<Receiver> make_bare_sockets(const Config& config);
std::unique_ptr<Receiver> make_bare_rings(const Config& config);
/// Throws Error, saying why, if it cannot be started.
std::unique_ptr<Receiver> make_spead2_receiver(const Config& config);

}  // namespace headrace::bench
