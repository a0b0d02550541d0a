#include "tools/pedestal/pedestal.hpp"

#include "core/units.hpp"
#include "tools/cli/support.hpp"
#include "tools/pedestal/pedestal_files.hpp"
#include "tools/pedestal/summary.hpp"

namespace headrace::cli {
namespace {

pedestal::Darks darks_of(const PedestalArguments& arguments) {
  pedestal::Darks darks{{arguments.recordings.begin(), arguments.recordings.end()},
                        !arguments.plain,
                        parse_option("--skip", arguments.skip, parse_count)};
  if (!arguments.relay.empty()) darks.relay = parse_option("--relay", arguments.relay, parse_count);
  return darks;
}

pedestal::MaskRules mask_rules_of(const PedestalArguments& arguments) {
  pedestal::MaskRules rules;
  if (!arguments.max_noise.empty())
    rules.max_noise = parse_option("--max-noise", arguments.max_noise, parse_number);
  if (rules.max_noise <= 1)
    reject("--max-noise: it is a multiple of the median noise, so give a number above 1");
  if (!arguments.max_bad.empty())
    rules.max_bad = parse_option("--max-bad", arguments.max_bad, parse_probability);
  return rules;
}

}  // namespace

Exit make_pedestal(const PedestalArguments& arguments) {
  const pedestal::Darks darks = darks_of(arguments);
  const pedestal::MaskRules rules = mask_rules_of(arguments);
  const pedestal::PedestalFiles files(arguments.save.file, arguments.save.force);
  for (const auto& path : files.paths()) check_distinct("--save", path, darks.recordings);
  files.check();
  const ReportFile report(arguments.report, darks.recordings);

  const pedestal::Pedestal made =
      evaluate(measure(darks, stop_on_signals()), darks.jungfrau, rules);
  judge(made);
  const std::string json = as_json(made, darks, rules);
  files.write(made, json);
  report.write(json);
  print(as_text(made) + "To use the result: " + files.stage_text(darks.jungfrau) + "\n");
  return Exit::done;
}

}  // namespace headrace::cli
