#include "core/stream_origin.hpp"

#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace headrace {

std::string StreamOrigin::json() const {
  nlohmann::json all{{"id_step", id_step},
                     {"id_period", id_period},
                     {"lists_high_gain", lists_high_gain},
                     {"waits", waits},
                     {"recorded", recorded},
                     {"timed", timed},
                     {"ids_comparable", ids_comparable},
                     {"period_known", period_known}};
  if (parts) {
    all["parts"] = {{"rows", parts->rows},
                    {"columns", parts->columns},
                    {"parts_across", parts->parts_across},
                    {"tiled", parts->tiled}};
  }
  if (sampling != Sampling()) {
    all["sampling"] = {{"rows", sampling.rows},
                       {"samples", sampling.samples},
                       {"one_channel", sampling.one_channel},
                       {"rate", sampling.rate},
                       {"ticks_per_second", sampling.ticks_per_second}};
  }
  return all.dump();
}

std::optional<StreamOrigin> StreamOrigin::parse(std::string_view json) try {
  constexpr std::size_t kLongest = 4096;
  if (json.empty()) return std::nullopt;
  if (json.size() > kLongest) fail("a stream's origin may have {} bytes at most", kLongest);
  const auto all = nlohmann::json::parse(json);
  StreamOrigin origin{.id_step = all.at("id_step"),
                      .id_period = all.at("id_period"),
                      .lists_high_gain = all.at("lists_high_gain"),
                      .waits = all.at("waits"),
                      .recorded = all.at("recorded"),
                      .timed = all.value("timed", false),
                      .ids_comparable = all.value("ids_comparable", true),
                      .period_known = all.value("period_known", true)};
  if (const auto found = all.find("parts"); found != all.end()) {
    const PartGrid grid{found->at("rows"), found->at("columns"), found->at("parts_across"),
                        found->at("tiled")};
    if (grid.rows == 0 || grid.columns == 0 || grid.parts_across == 0 ||
        grid.columns % grid.parts_across != 0)
      fail("a stream's origin has an impossible grid of parts");
    origin.parts = grid;
  }
  if (const auto found = all.find("sampling"); found != all.end()) {
    origin.sampling = {found->at("rows"), found->at("samples"), found->at("one_channel"),
                       found->at("rate"), found->at("ticks_per_second")};
    if (origin.sampling.rows == 0 || origin.sampling.rate < 0)
      fail("a stream's origin has an impossible sampling");
  }
  return origin;
} catch (const nlohmann::json::exception& error) {
  fail("a stream's origin is not valid: {}", error.what());
}

}  // namespace headrace
