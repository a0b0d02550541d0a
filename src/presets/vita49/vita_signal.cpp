#include "presets/vita49/vita_signal.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace::vita {
namespace {

constexpr std::uint64_t kPicosecondRate = 1'000'000'000'000 * kStepsPerHertz;

/// The rate in steps if the pipeline file has made it a constant, and otherwise 0.
std::uint64_t constant_rate(const InstrumentClock::Rate& rate) {
  if (!rate.count.is_constant()) return 0;
  const Wide steps = (rate.count.range().lowest * kStepsPerHertz + rate.seconds / 2) / rate.seconds;
  return static_cast<std::uint64_t>(std::clamp<Wide>(steps, 1, INT64_MAX));
}

}  // namespace

SignalFields::SignalFields(LayoutSpec& spec, std::vector<std::uint32_t> streams,
                           std::uint64_t declared_bits)
    : streams_(std::move(streams)),
      first_field_(spec.fields.size()),
      declared_bits_(declared_bits) {
  const auto add = [&](const char* name) {
    spec.add(Field::coded(name, 64));
    return Expression::parse(name, spec.fields);
  };
  spec.clock.seconds = Expression::parse("seconds", spec.fields);
  spec.clock.ticks = add("ticks");
  spec.clock.tick_rate = {add("tick_rate"), kStepsPerHertz};
  spec.clock.sample_rate = {add("exact_sample_rate"), kStepsPerHertz};
  spec.clock.sample_bits = add("sample_bits");
  for (const char* name : {"sample_rate", "frequency", "bandwidth"})
    spec.keep.push_back(spec.add(Field::coded(name, 64)));
  for (std::size_t i = 0; i < std::min(streams_.size(), kMaxFrequencies); ++i)
    spec.keep.push_back(spec.add(Field::coded(fmt::format("frequency_{}", streams_[i]), 64)));
  field_count_ = spec.fields.size() - first_field_;
}

SignalFields SignalFields::for_stream(const LayoutSpec& spec) const {
  SignalFields fields = *this;
  fields.history_ = std::make_shared<ContextHistory>();
  if (spec.clock.sample_rate) fields.declared_rate_ = constant_rate(*spec.clock.sample_rate);
  fields.declares_tick_rate_ = spec.clock.tick_rate.count.is_constant();
  return fields;
}

void SignalFields::add_context(const Header& header, Bytes packet) {
  if (history_->add(header, packet) || std::exchange(warned_, true)) return;
  log::warn(
      "a context packet of VITA stream {} is ignored, because {}", header.stream_id,
      packet.size() < header.packet_bytes
          ? "the CPU can read only its first bytes; stop splitting headers from data, or give "
            "layout.clock a sample_rate"
          : "it is shorter than the fields that it announces");
}

void SignalFields::set(const Header& data, FieldValues& values) {
  // Streams that share a frame are all described by the first, whichever packet arrives.
  const std::uint64_t version = history_->version();
  const std::uint32_t stream_id = streams_.empty() ? data.stream_id : streams_.front();
  const Key key{version, version != 0 ? stream_id : 0, data.seconds, data.fraction_kind,
                data.has_stream_id()};
  if (key_ != key || !span_.has(data.fraction)) look_up(key, data);
  std::copy_n(values_.begin(), field_count_, &values[first_field_]);
  step(data.fraction, values);
}

void SignalFields::look_up(const Key& key, const Header& data) {
  key_ = key;
  span_ = {};
  const Context context = key.version != 0 ? history_->at(key.stream_id, data, span_) : Context();
  const std::uint64_t rate =
      declared_rate_ != 0 ? declared_rate_ : static_cast<std::uint64_t>(context.sample_rate);
  values_[kExactRate] = rate;
  values_[kSampleBits] = context.format.is_known() ? context.format.sample_bits() : declared_bits_;
  values_[kSampleRate] = in_hertz(rate);
  values_[kFrequency] = in_hertz(context.frequency());
  values_[kBandwidth] = in_hertz(context.bandwidth);
  for (std::size_t i = 0; kFrequencyOfStream + i < field_count_; ++i)
    values_.at(kFrequencyOfStream + i) =
        in_hertz(history_->at(streams_[i], data, span_).frequency());

  tick_rate_ = data.fraction_kind == Fraction::picoseconds ? kPicosecondRate
               : data.fraction_kind == Fraction::samples   ? rate
                                                           : 0;
  if (declares_tick_rate_) {
    tick_rate_ = kPicosecondRate;  // The clock does not read it, so any but 0 will do.
  } else if (data.seconds && tick_rate_ != 0) {
    // A fraction that has run on past its second cannot be added to the seconds.
    const auto second = divide_up<std::uint64_t>(tick_rate_, kStepsPerHertz);
    if (data.fraction < second) {
      span_.end = std::min(span_.end, second);
    } else {
      span_.first = std::max(span_.first, second);
      tick_rate_ = 0;
    }
  }
  values_[kTickRate] = tick_rate_;
  // Without a rate, any ticks but 0 make the time unknown.
  values_[kTicks] = 1;
}

}  // namespace headrace::vita
