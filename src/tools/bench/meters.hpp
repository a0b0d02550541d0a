#pragma once

#include <ctime>
#include <utility>
#include <vector>

#include "core/units.hpp"
#include "machine/child.hpp"

namespace headrace::bench {

/// Measures how many cores this process and a child have kept busy since the meter was created.
class CpuMeter {
 public:
  explicit CpuMeter(const Child* child = nullptr) : child_(child) {}

  [[nodiscard]] double cores() const {
    return in_seconds(used() - before_) / in_seconds(now() - start_);
  }

 private:
  [[nodiscard]] Duration used() const {
    timespec own{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
    return own.tv_sec * 1s + Duration(own.tv_nsec) + (child_ != nullptr ? child_->cpu_time() : 0s);
  }

  const Child* child_;
  Time start_ = now();
  Duration before_ = used();
};

/// Measures a stream's rate in several consecutive spans, which serve as the repeats.
class RateMeter {
 public:
  /// Returns how long the stream must run. It includes one extra span, as a warm-up.
  static Duration length(int repeats, Duration span) { return (repeats + 1) * span; }

  void add(std::uint64_t bytes, Time time) {
    total_ += bytes;
    if (sampling_.due(time)) samples_.emplace_back(time, total_);
  }

  [[nodiscard]] std::vector<double> runs(int repeats) const {
    std::vector<double> rates;
    const std::size_t each = samples_.empty() ? 0 : (samples_.size() - 1) / (repeats + 1);
    for (int repeat = 1; repeat <= repeats && each > 0; ++repeat) {
      const auto& [begin, before] = samples_[repeat * each];
      const auto& [end, after] = samples_[(repeat + 1) * each];
      rates.push_back(gbit_per_second(after - before, end - begin));
    }
    return rates;
  }

 private:
  Ticker sampling_{5ms};
  std::uint64_t total_ = 0;
  std::vector<std::pair<Time, std::uint64_t>> samples_;
};

}  // namespace headrace::bench
