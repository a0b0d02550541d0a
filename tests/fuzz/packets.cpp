// The headers of each preset.
#include "presets/dqri/dqri.hpp"
#include "presets/gvsp/gvsp.hpp"
#include "presets/rfc4175/rfc4175.hpp"
#include "presets/sls/sls.hpp"
#include "presets/spead/spead.hpp"
#include "presets/vita49/vita49.hpp"
#include "traffic.hpp"

void headrace::fuzz::feed(Bytes input) {
  constexpr std::uint32_t kBytes = 3072;
  static const auto writers = [] {
    std::vector<HeaderWriter> made;
    for (const LayoutSpec& spec :
         {sls_layout(kBytes, {2, 2, 5}), gvsp_layout(kBytes, false), gvsp_layout(kBytes, true),
          spead_layout(kBytes, {}), spead_layout(kBytes, 0x3000), vita49_layout(kBytes, {}),
          vita49_layout(kBytes, {7, 9}), rfc4175_layout(kBytes, 32, {3, 1})}) {
      made.emplace_back(Layout(spec, kBytes), 384);
    }
    made.emplace_back(Layout(dqri_layout(16384), 16384), 0);
    return made;
  }();
  FuzzedDataProvider choose = choices_from(input);
  play(writers[choose.ConsumeIntegralInRange<std::size_t>(0, writers.size() - 1)], choose);
}
