#include "config/origin_config.hpp"

namespace headrace {

StreamOrigin origin_of(const Layout& layout) {
  const Numbering& numbering = layout.numbering();
  StreamOrigin origin{.parts = layout.spec().parts,
                      .lists_high_gain = layout.spec().code.flags_high_gain};
  // Frames that are cut from a run of packets are numbered consecutively.
  if (numbering.counts == Numbering::Counts::frames) {
    origin.id_step = numbering.step;
    origin.id_period = numbering.period;
  }
  return origin;
}

}  // namespace headrace
