#include "bench/result.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "machine/cores.hpp"

namespace headrace::bench {
namespace {

nlohmann::ordered_json rates_json(const Rates& rates) {
  return {{"name", rates.name}, {"gbit_per_s", rates.median()}, {"runs", rates.runs}};
}

}  // namespace

double Rates::median() const {
  std::vector<double> sorted = runs;
  std::ranges::sort(sorted);
  return sorted.at(sorted.size() / 2);
}

double Rates::spread() const {
  return (std::ranges::max(runs) - std::ranges::min(runs)) / median();
}

std::string heading(const Options& options) {
  return fmt::format("{}, {} cores\n{:<44}{:>10}{:>10}{:>8}{:>10}{:>8}  {}\n",
                     options.gpu ? options.gpu->name : "No GPU", allowed_cores().size(), "",
                     "frames/s", "Gbit/s", "spread", "baseline", "ratio", "baseline is");
}

std::string row(const Result& result) {
  const auto& [measured, baseline, frame_bytes, frames_per_second] = result;
  return fmt::format("{:<44}{:>10.0f}{:>10.1f}{:>7.0f}%{:>10.1f}{:>8.2f}  {}\n", measured.name,
                     frames_per_second, measured.median(), 100 * measured.spread(),
                     baseline.median(), measured.median() / baseline.median(), baseline.name);
}

std::string to_json(const Options& options, const std::vector<Result>& results) {
  nlohmann::ordered_json json{
      {"machine",
       {{"gpu", options.gpu ? options.gpu->name : ""}, {"cores", allowed_cores().size()}}}};
  for (const Result& result : results) {
    nlohmann::ordered_json entry = rates_json(result.measured);
    entry.update({{"transport", ""},
                  {"frame_bytes", result.frame_bytes},
                  {"frames_per_s", result.frames_per_second},
                  {"baseline", rates_json(result.baseline)}});
    json["results"].push_back(entry);
  }
  return json.dump(2) + "\n";
}

}  // namespace headrace::bench
