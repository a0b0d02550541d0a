#include "bench/stage_bench.hpp"
#include "cli/support.hpp"
#include "core/names.hpp"

namespace headrace::cli {

Exit benchmark(const BenchArguments& arguments) {
  constexpr std::array<std::string_view, 1> kNames{"stages"};
  if (!arguments.name.empty())
    parse_option("NAME", arguments.name,
                 [&](std::string_view name) { return choose(name, kNames); });
  const bench::Options options{arguments.quick,
                               arguments.cpu ? std::nullopt : gpu::open_if_usable(0)};
  std::vector<bench::Result> results;
  if (!arguments.json) print(bench::heading(options));
  bench::measure_stages(options, [&](const bench::Result& result) {
    results.push_back(result);
    if (!arguments.json) print(bench::row(result));
  });
  if (arguments.json) print(bench::to_json(options, results));
  return Exit::done;
}

}  // namespace headrace::cli
