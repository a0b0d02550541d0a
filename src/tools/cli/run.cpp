#include "core/log.hpp"
#include "record/format_table.hpp"
#include "relay/relay.hpp"
#include "tools/cli/service_manager.hpp"
#include "tools/cli/support.hpp"
#include "transport/publish/hub.hpp"

namespace headrace::cli {
namespace {

/// Collects the files that the pipeline names, so that no output overwrites one. Every value is
/// tried as a path, so a new key that reads a file needs no change here.
void add_files_named(const Setting& setting, const std::filesystem::path& folder,
                     std::vector<std::filesystem::path>& files) {
  for (const std::string& text : setting.all_values()) {
    // `file.h5:/dataset` and `file.h5::/dataset` name the file too.
    for (const std::string& name : {text, text.substr(0, text.find(':'))}) {
      if (std::error_code ignored; std::filesystem::is_regular_file(folder / name, ignored))
        files.push_back(folder / name);
    }
  }
}

}  // namespace

Exit run(const RunArguments& arguments) {
  const std::atomic<bool>& stop = stop_on_signals();
  std::optional<Duration> duration;
  if (!arguments.duration.empty())
    duration = parse_option("--duration", arguments.duration, parse_duration);
  if (duration == Duration::zero()) reject("--duration: the time must be above zero");
  const Setting root = Setting::load(arguments.pipeline.file, arguments.pipeline.changes);
  const GiveUp stopped = [&] { return stop.load(); };
  Config config =
      Config::of(root, arguments.pipeline.file, {}, arguments.check ? GiveUp() : stopped);
  const auto save = checked(arguments.save);
  std::vector<std::filesystem::path> files{config.file};
  add_files_named(root, config.file.parent_path(), files);
  check_distinct("--save", arguments.save.file, files);
  files.emplace_back(arguments.save.file);
  if (config.address_file) {
    const auto& [path, location] = *config.address_file;
    check_distinct(location, path, {arguments.save.file, arguments.report});
  }
  const ReportFile report_file(arguments.report, files);
  if (arguments.check) {
    if (save)
      check_format_holds({save->path, false, config.record}, {config.stream, config.origin});
    if (config.listen) Hub::check({.listen = config.listen, .devices = config.devices});
    print(Plan(config).describe(config));
    return Exit::done;
  }

  Relay relay(std::move(config), save);
  relay.on_started([] { notify_service_manager("READY=1"); });
  relay.on_stopping([] { notify_service_manager("STOPPING=1"); });
  const auto print_report = [&] {
    const Report report = relay.report();
    for (const std::string& note : report.notes) log::warn("{}", note);
    log::end_progress();
    print(report.ledger());
    report_file.write(report.json());
    return report.balanced();
  };
  Report earlier;
  earlier.health.state = Health::State::idle;
  Time earlier_time = now();
  try {
    relay.run(stop, duration, [&](const Report& report) {
      const Time time = now();
      if (report.packets.received != earlier.packets.received ||
          report.frames.published != earlier.frames.published || log::on_terminal() ||
          report.health.state != earlier.health.state) {
        log::progress(report.progress(earlier, std::min<Duration>(time - earlier_time, 1020ms)));
      }
      earlier = report;
      earlier_time = time;
    });
  } catch (const InputError&) {
    throw;
  } catch (const Error&) {
    print_report();
    throw;
  }
  if (!print_report())
    fail("the ledger does not balance, which is a bug in Headrace; please report it");
  return Exit::done;
}

}  // namespace headrace::cli
