#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <exception>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "headrace/error.hpp"
#include "record/recording.hpp"
#include "tools/cli/commands.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::cli {
namespace {

struct LogArguments {
  bool verbose = false;
  bool quiet = false;
  bool timestamps = false;

  [[nodiscard]] log::Options options() const {
    if (verbose && quiet) reject("--verbose and --quiet exclude each other; give one of them");
    return {verbose ? log::Level::debug
            : quiet ? log::Level::warning
                    : log::Level::info,
            timestamps};
  }
};

void add_logging(CLI::App& command, LogArguments& log) {
  const std::string group = "Messages";
  command.add_flag("--verbose", log.verbose, "Also write debug messages to stderr")->group(group);
  command.add_flag("--quiet", log.quiet, "Write only warnings and errors to stderr")->group(group);
  command.add_flag("--timestamps", log.timestamps, "Begin each message with the time, in UTC")
      ->group(group);
}

void add_pipeline(CLI::App& command, PipelineArguments& pipeline) {
  command.add_option("PIPELINE", pipeline.file, "The pipeline file")->required()->type_name("");
  command.add_option("--set", pipeline.changes, "Change or add a key; a value of null removes it")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false);
}

void add_save(CLI::App& command, SaveArguments& save) {
  command
      .add_option(
          "--save", save.file,
          "Record the frames, in the format that the name ends in: " + recording_extensions())
      ->type_name("FILE");
  command.add_flag("--force", save.force, "Let --save overwrite a file");
}

void add_report(CLI::App& command, std::string& report, const std::string& whose) {
  command.add_option("--report", report, "Write " + whose + " counts as JSON")->type_name("FILE");
}

CLI::App& add_demo(CLI::App& app, DemoArguments& demo) {
  CLI::App& command =
      *app.add_subcommand("demo", "Run a sender, a relay and a verifying consumer on this machine");
  command.add_option("--frames", demo.frames, "How many; about five seconds' worth by default")
      ->type_name("N");
  command.add_option("--rate", demo.rate, "Such as 10Gbit; by default one that loses nothing")
      ->type_name("RATE");
  command
      .add_option("--live", demo.live,
                  "Serve the live page there, such as 127.0.0.1:9464, and play for five minutes")
      ->type_name("ADDRESS");
  add_report(command, demo.report, "the relay's");
  return command;
}

CLI::App& add_run(CLI::App& app, RunArguments& run) {
  CLI::App& command = *app.add_subcommand(
      "run", "The relay: receive packets, assemble and process frames, hand them on");
  add_pipeline(command, run.pipeline);
  add_save(command, run.save);
  add_report(command, run.report, "the relay's");
  command.add_option("--duration", run.duration, "Stop this long after `ready`, such as 10s")
      ->type_name("TIME");
  command.add_flag("--check", run.check, "Check the file, print what would run, and exit");
  command.footer("Example: headrace run examples/detector.yaml --set assemble.window=64");
  return command;
}

CLI::App& add_send(CLI::App& app, SendArguments& send) {
  CLI::App& command = *app.add_subcommand(
      "send", "Play the instrument: a test pattern or a capture, to a pipeline's source");
  add_pipeline(command, send.pipeline);
  auto* frames =
      command.add_option("--frames", send.frames, "How many; until interrupted by default")
          ->type_name("N");
  command
      .add_option("--rate", send.rate,
                  "Of payload, such as 10Gbit, or max. By default 1Gbit, or a capture's own timing")
      ->type_name("RATE");
  auto* threads =
      command.add_option("--threads", send.threads, "At most one for each port")->type_name("N");
  auto* capture = command.add_option("--capture", send.capture, "Replay this pcap or pcapng file")
                      ->type_name("FILE")
                      ->excludes(frames)
                      ->excludes(threads);
  command.add_option("--port", send.ports, "Replay this destination port; repeat for more")
      ->type_name("N")
      ->needs(capture)
      ->allow_extra_args(false);
  command.add_option("--mac", send.mac, "Where raw frames go; needed to pass a switch")
      ->type_name("ADDRESS");
  command.add_option("--drop", send.drop, "Drop each packet with this chance, such as 0.001")
      ->type_name("P");
  command.add_option("--reorder", send.reorder, "Delay each packet with this chance")
      ->type_name("P");
  command.add_option("--duplicate", send.duplicate, "Repeat each packet with this chance")
      ->type_name("P");
  command.add_option("--seed", send.seed, "Chooses which packets those are")->type_name("N");
  add_report(command, send.report, "the sender's");
  command.footer("Example: headrace send examples/detector.yaml --frames 10000 --rate 2Gbit");
  return command;
}

CLI::App& add_recv(CLI::App& app, RecvArguments& recv) {
  CLI::App& command =
      *app.add_subcommand("recv", "A consumer: count, verify or save a relay's frames");
  command.add_option("ADDRESS", recv.addresses, "Each relay's output.listen, or an invitation")
      ->required()
      ->type_name("");
  add_save(command, recv.save);
  add_report(command, recv.report, "the consumer's");
  command
      .add_option("--metadata", recv.metadata,
                  "Write each frame's id and kept fields as JSON lines")
      ->type_name("FILE");
  command.add_flag("--verify", recv.verify, "Check every byte against the pattern of `send`");
  command.add_option("--group", recv.group, "Share frames with this group's other consumers")
      ->type_name("NAME");
  auto* by_id = command.add_option("--by-id", recv.by_id, "Take the frames whose id % N is K")
                    ->type_name("K/N");
  command.add_option("--run", recv.run, "With --by-id: keep this many consecutive ids together")
      ->type_name("N")
      ->needs(by_id);
  command
      .add_flag("--latest", recv.latest, "A preview: take only the newest frame, and slow nobody")
      ->excludes(by_id);
  command.add_option("--capacity", recv.capacity, "How many frames of each relay it may hold")
      ->type_name("FRAMES");
  command.add_option("--memory", recv.memory, "auto, host, pinned or device")->type_name("KIND");
  command.add_option("--gpu", recv.gpu, "The CUDA device")->type_name("N");
  command.add_flag("--copy", recv.copy, "Receive copies even where it could read in place");
  command.add_option("--require", recv.require, "Refuse any path but this: rdma or zero-copy")
      ->type_name("PATH");
  command
      .add_option("--connect-timeout", recv.connect_timeout,
                  "Give up on a relay that is out of reach for this long")
      ->type_name("TIME");
  command.add_option("--token-file", recv.token_file, "A copy of the relay's output.token_file")
      ->type_name("FILE");
  command.add_option("--delay", recv.delay, "Spend this long on each frame, such as 1ms")
      ->type_name("TIME");
  command.footer("Example: headrace recv 127.0.0.1:13341 --verify");
  return command;
}

CLI::App& add_inspect(CLI::App& app, InspectArguments& inspect) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Say what is in a capture, and work out its layout");
  command.add_option("CAPTURE", inspect.capture, "A pcap or pcapng file, or - for standard input")
      ->required()
      ->type_name("");
  auto* json = command.add_flag("--json", inspect.json, "Print JSON");
  command.add_flag("--suggest", inspect.suggest, "Print a pipeline file for the busiest stream")
      ->excludes(json);
  command
      .add_option("--port", inspect.ports, "Look only at this destination port; repeat for more")
      ->type_name("N")
      ->allow_extra_args(false);
  command.footer("Example: headrace inspect scan.pcapng --suggest > pipeline.yaml");
  return command;
}

CLI::App& add_doctor(CLI::App& app, DoctorArguments& doctor) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Check this machine, and say which path data will take");
  command
      .add_option("ADDRESS", doctor.address, "Also try the paths from this relay, taking no frames")
      ->type_name("");
  auto* pipeline = command
                       .add_option("--pipeline", doctor.pipeline.file,
                                   "Also check this file against the machine")
                       ->type_name("FILE");
  command.add_option("--set", doctor.pipeline.changes, "Change or add a key of that file")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false)
      ->needs(pipeline);
  command
      .add_option("--memory", doctor.memory,
                  "The kind that a consumer here would use; all by default")
      ->type_name("KIND");
  command.add_option("--gpu", doctor.gpu, "The CUDA device")->type_name("N");
  command.add_option("--token-file", doctor.token_file, "A copy of the relay's output.token_file")
      ->type_name("FILE");
  command.add_flag("--json", doctor.json, "Print JSON");
  command.footer("Example: headrace doctor 192.0.2.1:13341 --memory device");
  return command;
}

CLI::App& add_bench(CLI::App& app, BenchArguments& bench) {
  CLI::App& command = *app.add_subcommand("bench", "Measure this machine, beside baselines");
  command
      .add_option(
          "NAME", bench.name,
          "transport, assemble, process, pipeline, stages or python; by default all but the last")
      ->type_name("");
  command.add_flag("--json", bench.json, "Print JSON");
  command.add_flag("--quick", bench.quick, "The main rows only, briefly");
  command.add_flag("--cpu", bench.cpu, "Leave the GPU out");
  command.add_option("--only", bench.only, "The rows with this in their names")->type_name("TEXT");
  command.add_option("--ports", bench.ports, "How many, in the rows with several")
      ->check(CLI::Range(1, 64))
      ->type_name("N");
  command.add_option("--set", bench.changes, "Change or add a key of the rows' pipelines")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false);
  auto* listen = command.add_option("--listen", bench.listen, "Be the sending end of two hosts")
                     ->type_name("HOST:PORT");
  command.add_option("--connect", bench.connect, "Be the receiving end, which prints the row")
      ->type_name("HOST:PORT")
      ->excludes(listen);
  command.add_option("--memory", bench.memory, "Of that end: auto, host, pinned or device")
      ->type_name("KIND");
  // These two are hidden. A benchmark uses them to start its consumer process.
  command.add_option("--consume", bench.consume)->group("");
  command.add_option("--threads", bench.threads)->group("");
  command.footer("Example: headrace bench --quick");
  return command;
}

/// Each connection uses about ten file descriptors, and the usual soft limit is only 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &limit);
}

Exit dispatch(int argc, char** argv) {
  CLI::App app("Packets in, CUDA in the middle, frames out over UCX.", "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION " (UCX " + ucx::version() + ")");
  app.footer(
      "Examples:\n  headrace demo\n  headrace inspect scan.pcap --suggest > pipeline.yaml\n  "
      "headrace run pipeline.yaml --save frames.npy");
  app.require_subcommand(0, 1);
  DemoArguments demo_arguments;
  RunArguments run_arguments;
  SendArguments send_arguments;
  RecvArguments recv_arguments;
  InspectArguments inspect_arguments;
  DoctorArguments doctor_arguments;
  BenchArguments bench_arguments;
  const CLI::App& demo_command = add_demo(app, demo_arguments);
  const CLI::App& run_command = add_run(app, run_arguments);
  const CLI::App& send_command = add_send(app, send_arguments);
  const CLI::App& recv_command = add_recv(app, recv_arguments);
  const CLI::App& inspect_command = add_inspect(app, inspect_arguments);
  const CLI::App& doctor_command = add_doctor(app, doctor_arguments);
  const CLI::App& bench_command = add_bench(app, bench_arguments);
  LogArguments log_arguments;
  add_logging(app, log_arguments);
  for (CLI::App* command : app.get_subcommands({})) add_logging(*command, log_arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::done : Exit::bad_input;
  }
  log::configure(log_arguments.options());
  ucx::log_to_stderr();
  log::debug("headrace {} with UCX {} from {}", HEADRACE_VERSION, ucx::version(),
             ucx::library().string());
  raise_descriptor_limit();
  if (demo_command.parsed()) return demo(demo_arguments);
  if (run_command.parsed()) return run(run_arguments);
  if (send_command.parsed()) return send(send_arguments);
  if (recv_command.parsed()) return recv(recv_arguments);
  if (inspect_command.parsed()) return inspect_capture(inspect_arguments);
  if (doctor_command.parsed()) return run_doctor(doctor_arguments);
  if (bench_command.parsed()) return benchmark(bench_arguments);
  log::write(log::Level::error, app.help());
  return Exit::bad_input;
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  using headrace::cli::Exit;
  try {
    return static_cast<int>(headrace::cli::dispatch(argc, argv));
  } catch (const std::exception& error) {
    headrace::log::Logger().add(headrace::log::Level::error, error.what());
    const bool bad_input = dynamic_cast<const headrace::InputError*>(&error) != nullptr;
    return static_cast<int>(bad_input ? Exit::bad_input : Exit::failed);
  }
}
