#include "config/origin_config.hpp"

#include "core/names.hpp"

namespace headrace {
namespace {

/// Whether frames are numbered from the first packet that the relay sees.
bool numbers_frames_itself(const Layout& layout) {
  const LayoutSpec& spec = layout.spec();
  if (spec.is_delimited()) return true;
  if (spec.counts != Numbering::Counts::frames || !layout.counts_from_first())
    return layout.counts_from_first();
  // A preset's own count has one of these names. `frame_id` may put a header's field in its place.
  const FieldSet used = spec.id.fields();
  for (std::size_t index = 0; index < spec.fields.size(); ++index) {
    const std::string& name = spec.fields[index].name;
    if (used[index] && (name == "frame" || name == "sequence")) return true;
  }
  return false;
}

/// Returns how many bytes a counter of packets or bytes covers before it wraps. That is 0 if it
/// depends on the size of the packets that will come.
Wide bytes_in_period(const Layout& layout) {
  const Numbering& numbering = layout.numbering();
  if (numbering.counts == Numbering::Counts::bytes) return numbering.period;
  const auto& size = layout.spec().payload_size;
  return size && size->is_constant() ? size->range().lowest * numbering.period : 0;
}

}  // namespace

StreamOrigin origin_of(const Layout& layout) {
  const Numbering& numbering = layout.numbering();
  StreamOrigin origin{.parts = layout.spec().parts,
                      .lists_high_gain = layout.spec().code.flags_high_gain,
                      .timed = true,
                      .ids_comparable = !numbers_frames_itself(layout)};
  if (numbering.counts == Numbering::Counts::frames) {
    origin.id_step = numbering.step;
    origin.id_period = numbering.period;
  } else if (origin.ids_comparable && numbering.period != 0) {
    // Frames that are cut from a run of packets are numbered consecutively, from `sequence_origin`.
    const Wide bytes = bytes_in_period(layout);
    const Wide frames = bytes / layout.frame_bytes();
    origin.period_known = bytes > 0 && bytes % layout.frame_bytes() == 0;
    if (origin.period_known && frames >> 64 == 0)
      origin.id_period = static_cast<std::uint64_t>(frames);
  }
  return origin;
}

void merge_ids(StreamOrigin& origin, std::uint64_t frames) {
  const Wide ids = Wide{origin.id_step} * frames;
  origin.id_step = 1;
  origin.period_known &= origin.id_period % ids == 0;
  origin.id_period = origin.period_known ? static_cast<std::uint64_t>(origin.id_period / ids) : 0;
}

Sampling sampling_of(const Layout& layout, const Setting& setting) {
  const InstrumentClock& clock = layout.spec().clock;
  const auto constant = [](const Expression& number) {
    return number.is_constant() ? static_cast<std::uint64_t>(number.range().lowest) : 0;
  };
  const Setting* const named = setting.find("preset");
  const std::string preset = named != nullptr ? lower_case(named->text()) : "";
  Sampling sampling;
  if (clock.row_bytes != 0) sampling.rows = layout.frame_bytes() / clock.row_bytes;
  if (clock.sample_rate) {
    sampling.rate =
        static_cast<double>(constant(clock.sample_rate->count)) / clock.sample_rate->seconds;
    if (const std::uint64_t bits = constant(clock.sample_bits); bits != 0 && sampling.rate > 0)
      sampling.samples = std::uint64_t{8} * layout.frame_bytes() / sampling.rows / bits;
  }
  if (preset == "vita49") sampling.one_channel = sampling.rate == 0;
  // A pipeline that cuts VDIF's frames in its own way has a clock of its own, or none.
  if (preset == "vdif" && setting.find("clock") == nullptr &&
      constant(clock.tick_rate.count) != 0) {
    if (const Setting* threads = setting.find("threads")) sampling.rows = threads->items().size();
    sampling.ticks_per_second = constant(clock.tick_rate.count);
  }
  return sampling;
}

}  // namespace headrace
