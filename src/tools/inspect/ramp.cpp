#include "tools/inspect/ramp.hpp"

#include "layout/field.hpp"

namespace headrace::inspect {
namespace {

/// Reads some datagrams of one size as words, and compares the words with a ramp.
class Words {
 public:
  /// The slope is measured at the words just before `end`.
  Words(const Samples& samples, std::uint32_t bytes, std::endian order, std::uint32_t end)
      : samples_(samples), word_{"", 0, bytes, order, 0, 8 * bytes}, last_(end - bytes) {
    for (const Sample* sample : samples) {
      // The middle one of three is right even if the ramp starts again among them.
      std::array<std::uint64_t, 3> rises{};
      for (std::uint32_t i = 0; i < rises.size(); ++i) rises[i] = rise(*sample, last_ - i * bytes);
      std::ranges::sort(rises);
      slopes_.push_back(rises[1]);
    }
  }

  [[nodiscard]] Ramp ramp() const {
    const std::uint32_t bytes = word_.bytes;
    Ramp ramp{last_, bytes};
    while (ramp.start >= bytes && (continues(ramp.start) || resumes_before(ramp.start)))
      ramp.start -= bytes;
    ramp.zeros = in_most([&](std::size_t i) { return slopes_[i] == 0 && read(i, last_) == 0; });

    const std::uint32_t size = samples_.front()->size;
    const std::uint32_t known = size - std::min<std::uint32_t>(size, Sample::kTailBytes);
    for (std::uint32_t at = size - bytes - (size - last_) % bytes; at >= known + 2 * bytes;
         at -= bytes) {
      const bool same_fill =
          in_most([&](std::size_t i) { return slopes_[i] != 0 || read(i, at) == read(i, last_); });
      if (!same_fill || !continues(at) || !continues(at - bytes)) continue;
      ramp.trailer = size - at - bytes;
      break;
    }
    return ramp;
  }

 private:
  template <typename Test>
  [[nodiscard]] bool in_most(Test test) const {
    std::size_t passed = 0;
    for (std::size_t i = 0; i < samples_.size(); ++i) passed += test(i) ? 1 : 0;
    return fraction(passed, samples_.size()) >= 0.7;
  }

  [[nodiscard]] std::uint64_t read(const Sample& sample, std::uint32_t at) const {
    return word_.read(Bytes(sample.head).subspan(at));
  }
  [[nodiscard]] std::uint64_t read(std::size_t index, std::uint32_t at) const {
    return read(*samples_[index], at);
  }
  [[nodiscard]] std::uint64_t rise(const Sample& sample, std::uint32_t at) const {
    return (read(sample, at) - read(sample, at - word_.bytes)) & word_.highest();
  }
  /// Whether the word at that offset follows from the one before it.
  [[nodiscard]] bool continues(std::uint32_t at) const {
    return in_most([&](std::size_t i) { return rise(*samples_[i], at) == slopes_[i]; });
  }
  /// Whether a rising ramp merely starts again here, as one that is taken modulo 251 does.
  [[nodiscard]] bool resumes_before(std::uint32_t at) const {
    constexpr std::uint32_t kWords = 4;
    if (at < (kWords + 1) * word_.bytes || !in_most([&](std::size_t i) { return slopes_[i] != 0; }))
      return false;
    for (std::uint32_t back = 1; back <= kWords; ++back) {
      if (!continues(at - back * word_.bytes)) return false;
    }
    return true;
  }

  const Samples& samples_;
  Field word_;
  std::uint32_t last_;
  std::vector<std::uint64_t> slopes_;
};

}  // namespace

std::optional<Ramp> find_ramp(const Samples& samples) {
  constexpr std::size_t kMaxRampSamples = 64;
  constexpr std::uint32_t kMinBytes = 24;
  const std::uint32_t size = (*std::ranges::max_element(samples, {}, &Sample::size))->size;
  Samples compared;
  // An odd stride keeps clear of the usual numbers of packets in a frame.
  for (std::size_t i = 0; i < samples.size(); i += samples.size() / kMaxRampSamples | 1U) {
    if (samples[i]->size == size) compared.push_back(samples[i]);
  }
  const auto end = static_cast<std::uint32_t>(
      std::min(Sample::kHeadBytes, size - std::min<std::size_t>(Sample::kTailBytes, size / 4)));
  if (compared.empty() || end < kMinBytes) return std::nullopt;

  std::optional<Ramp> longest;
  for (const std::uint32_t bytes : {1U, 2U, 4U}) {
    for (const std::endian order : {std::endian::little, std::endian::big}) {
      for (std::uint32_t phase = 0; phase < bytes; ++phase) {
        const Ramp ramp = Words(compared, bytes, order, end - phase).ramp();
        if (!longest || ramp.start < longest->start) longest = ramp;
      }
    }
  }
  return longest && end - longest->start >= std::max(kMinBytes, end / 2) ? longest : std::nullopt;
}

}  // namespace headrace::inspect
