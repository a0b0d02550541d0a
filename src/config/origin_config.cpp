#include "config/origin_config.hpp"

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

}  // namespace headrace
