#include <array>
#include <cstdlib>

#include "core/json_text.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "report/path_json.hpp"
#include "tools/cli/support.hpp"
#include "tools/doctor/findings.hpp"
#include "transport/path/path.hpp"
#include "transport/subscribe/connector.hpp"

namespace headrace::cli {
namespace {

using doctor::Finding;
using doctor::Findings;
using doctor::Level;
using Json = nlohmann::ordered_json;

const char* name_of(Level level) {
  return std::array{"ok", "warning", "error"}.at(static_cast<std::size_t>(level));
}

const char* operation_of(const ProbeResult::Row& row) { return row.put ? "put" : "active message"; }

std::string as_json(const Findings& findings, const std::optional<ProbeResult>& probe,
                    bool has_address) {
  Json json{{"findings", Json::array()}};
  for (const Finding& finding : findings) {
    json["findings"].push_back({{"id", finding.id},
                                {"level", name_of(finding.level)},
                                {"message", finding.message},
                                {"fix", finding.fix}});
  }
  if (has_address) json.update(path_keys(probe ? info_of(probe->path) : PathInfo{}));
  for (const ProbeResult::Row& row : probe ? probe->rows : std::vector<ProbeResult::Row>()) {
    Json trial{{"memory", headrace::name_of(row.memory)},
               {"operation", operation_of(row)},
               {"bytes", row.bytes},
               {"gbit_per_s", row.gbit_per_s}};
    trial.update(path_keys(info_of(row.path)));
    json["trials"].push_back(trial);
  }
  return json_text(json, 2) + "\n";
}

std::string as_text(const Findings& findings, const std::optional<ProbeResult>& probe) {
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("{:<8} {:<19} {}\n", name_of(finding.level), finding.id, finding.message);
    if (finding.level != Level::ok) text += fmt::format("{:>28} {}\n", "fix:", finding.fix);
  }
  if (!probe || !probe->welcome) return text;
  text += fmt::format(
      "\nCopies from the relay's {} memory, 0.1 s each:\n{:<7} {:<15} {:>8} {:>8}  {:<9} {:<10} "
      "{}\n",
      headrace::name_of(probe->welcome->pool.memory), "into", "by", "size", "Gbit/s", "over", "how",
      "lanes; protocol");
  for (const ProbeResult::Row& row : probe->rows) {
    text += fmt::format("{:<7} {:<15} {:>8} {:>8.2f}  {:<9} {:<10} {}; {}\n",
                        headrace::name_of(row.memory), operation_of(row), format_size(row.bytes),
                        row.gbit_per_s, row.path.transport, headrace::name_of(row.path.movement),
                        describe(row.path.rails), row.path.protocol);
  }
  return text;
}

}  // namespace

Exit run_doctor(const DoctorArguments& arguments) {
  const MemoryKind memory = parse_option("--memory", arguments.memory, parse_memory_kind);
  const std::string token =
      arguments.token_file ? parse_option("--token-file", *arguments.token_file, read_token) : "";
  std::optional<Config> config;
  if (!arguments.pipeline.file.empty())
    config = Config::load(arguments.pipeline.file, arguments.pipeline.changes);
  std::optional<Address> relay;
  if (!arguments.address.empty()) relay = parse_relay_address(arguments.address);

  const doctor::Machine machine(memory, arguments.gpu);
  Findings findings;
  check_ucx(machine, findings);
  check_libraries(findings);
  check_hardware(machine, findings);
  const auto target = config && config->source ? config->source->send_target() : std::nullopt;
  check_socket_buffer(target.value_or(SendTarget()).udp.socket_buffer, findings);
  if (config) check_pipeline(machine, *config, findings);
  std::optional<ProbeResult> probe;
  if (relay)
    probe = check_relay(machine, *relay, token.empty() && config ? config->token : token, findings);

  print(arguments.json ? as_json(findings, probe, relay.has_value()) : as_text(findings, probe));
  // At an ordinary exit, the destructors of two copies of libucp unlink the same list entry and
  // crash, which would hide the status.
  const auto library = std::ranges::find(findings, "libucp", &Finding::id);
  if (library != findings.end() && library->level == Level::error)
    std::_Exit(static_cast<int>(Exit::failed));
  return std::ranges::count(findings, Level::error, &Finding::level) > 0 ? Exit::failed
                                                                         : Exit::done;
}

}  // namespace headrace::cli
