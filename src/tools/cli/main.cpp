#include <CLI/CLI.hpp>
#include <cstdlib>

#include "core/log.hpp"
#include "record/recording.hpp"
#include "stages/python/python.hpp"
#include "tools/cli/hosted_run.hpp"
#include "tools/cli/support.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::cli {
namespace {

void add_logging(CLI::App& command, LogArguments& log) {
  const std::string group = "Messages";
  command.add_flag("--verbose", log.verbose, "Also write debug messages to stderr")->group(group);
  command.add_flag("--quiet", log.quiet, "Write only warnings and errors to stderr")->group(group);
  command.add_flag("--timestamps", log.timestamps, "Begin each message with the time, in UTC")
      ->group(group);
}

void add_pipeline(CLI::App& command, PipelineArguments& pipeline) {
  command.add_option("PIPELINE", pipeline.file, "The pipeline file")->required()->type_name("");
  command
      .add_option("--set", pipeline.changes,
                  "Change or add a key of the pipeline file; a value of null removes the key")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false);
}

void add_save(CLI::App& command, SaveArguments& save) {
  command
      .add_option("--save", save.file,
                  "Record the frames to this file, whose extension selects the format: " +
                      recording_extensions() + ". HDF5 also keeps their ids, times and fields")
      ->type_name("FILE");
  command.add_flag("--force", save.force, "Let --save overwrite an existing file");
}

void add_report(CLI::App& command, std::string& report, const std::string& whose) {
  command.add_option("--report", report, "Write " + whose + " report to this file as JSON")
      ->type_name("FILE");
}

CLI::App& add_demo(CLI::App& app, DemoArguments& demo) {
  CLI::App& command =
      *app.add_subcommand("demo", "Run a sender, a relay and a verifying consumer on this machine");
  command
      .add_option("--frames", demo.frames,
                  "Send this many frames (default: about five seconds' worth)")
      ->type_name("N");
  command
      .add_option("--rate", demo.rate,
                  "Send at this rate, such as 10Gbit (default: a rate at which this machine should "
                  "lose nothing)")
      ->type_name("RATE");
  command
      .add_option("--live", demo.live,
                  "Serve the live monitoring page at this address, such as 127.0.0.1:9464, and "
                  "send for five minutes")
      ->type_name("ADDRESS");
  add_report(command, demo.report, "the relay's");
  return command;
}

CLI::App& add_run(CLI::App& app, RunArguments& run) {
  CLI::App& command = *app.add_subcommand("run",
                                          "Run a relay, which assembles packets into frames, "
                                          "processes them, and delivers them to consumers");
  add_pipeline(command, run.pipeline);
  add_save(command, run.save);
  add_report(command, run.report, "the relay's");
  command
      .add_option("--duration", run.duration,
                  "Stop this long after the relay is ready, such as 10s")
      ->type_name("TIME");
  command.add_flag("--check", run.check, "Check the pipeline file, print what would run, and exit");
  command.footer("Example: headrace run examples/detector.yaml --set assemble.window=64");
  return command;
}

CLI::App& add_send(CLI::App& app, SendArguments& send) {
  CLI::App& command = *app.add_subcommand(
      "send",
      "Simulate an instrument by sending a test pattern or a capture to a pipeline's source");
  add_pipeline(command, send.pipeline);
  auto* frames = command
                     .add_option("--frames", send.frames,
                                 "Send this many frames (default: send until interrupted)")
                     ->type_name("N");
  command
      .add_option("--rate", send.rate,
                  "Send payload at this rate, such as 10Gbit or max (default: 1Gbit, or a "
                  "capture's recorded timing)")
      ->type_name("RATE");
  auto* threads =
      command
          .add_option("--threads", send.threads,
                      "Send from this many threads, at most one for each port unless the "
                      "source has more threads than addresses")
          ->type_name("N");
  auto* capture = command.add_option("--capture", send.capture, "Replay this pcap or pcapng file")
                      ->type_name("FILE")
                      ->excludes(frames)
                      ->excludes(threads);
  command
      .add_option(
          "--port", send.ports,
          "Replay the capture's packets to this destination port; repeat the option for more ports")
      ->type_name("N")
      ->needs(capture)
      ->allow_extra_args(false);
  command
      .add_option("--mac", send.mac,
                  "Send raw Ethernet frames to this MAC address, which is needed to cross a switch")
      ->type_name("ADDRESS");
  command.add_option("--drop", send.drop, "Drop each packet with this probability, such as 0.001")
      ->type_name("P");
  command
      .add_option("--reorder", send.reorder, "Send each packet out of order with this probability")
      ->type_name("P");
  command.add_option("--duplicate", send.duplicate, "Send each packet twice with this probability")
      ->type_name("P");
  command
      .add_option("--seed", send.seed,
                  "Seed the choice of packets to drop, reorder and duplicate (default: 1)")
      ->type_name("N");
  add_report(command, send.report, "the sender's");
  command.footer("Example: headrace send examples/detector.yaml --frames 10000 --rate 2Gbit");
  return command;
}

CLI::App& add_recv(CLI::App& app, RecvArguments& recv) {
  CLI::App& command = *app.add_subcommand(
      "recv", "Run a consumer, which receives a relay's frames and counts, verifies or saves them");
  command
      .add_option("ADDRESS", recv.addresses,
                  "The address of each relay (its output.listen), an invitation from it, or "
                  "etcd://HOST:PORT/NAME for the relays with that output.announce")
      ->required()
      ->type_name("");
  add_save(command, recv.save);
  add_report(command, recv.report, "the consumer's");
  command
      .add_option("--metadata", recv.metadata,
                  "Write each frame's id and layout.keep fields to this file, as one line of JSON")
      ->type_name("FILE");
  command.add_flag("--verify", recv.verify,
                   "Check every byte against the test pattern that `send` sends");
  command
      .add_option("--group", recv.group,
                  "Join this group; every group gets every frame, and its members share them")
      ->type_name("NAME");
  auto* by_id =
      command
          .add_option("--by-id", recv.by_id, "Receive shard K of N: the frames whose id % N is K")
          ->type_name("K/N");
  command
      .add_option("--run", recv.run,
                  "With --by-id, keep this many consecutive ids in the same shard (default: 1)")
      ->type_name("N")
      ->needs(by_id);
  command
      .add_flag("--latest", recv.latest,
                "Receive only the newest frame, and never slow the stream down")
      ->excludes(by_id);
  command.add_option("--frames", recv.frames, "Stop after this many frames")->type_name("N");
  command.add_flag("--follow", recv.follow, "Outlast a relay's orderly restart");
  auto* join = command.add_flag("--join", recv.join, "Join the relays' frames by id and time");
  command
      .add_option(
          "--join-timeout", recv.join_timeout,
          "With --join, wait this long for a frame's other parts, and then mark them missing")
      ->type_name("TIME")
      ->needs(join);
  command
      .add_option("--capacity", recv.capacity,
                  "Allow this many frames from each relay to be in flight or held at once")
      ->type_name("FRAMES");
  command
      .add_option("--memory", recv.memory,
                  "Receive into this kind of memory: auto, host, pinned or device")
      ->type_name("KIND");
  command.add_option("--gpu", recv.gpu, "Use this CUDA device (default: 0)")->type_name("N");
  command
      .add_option("--latency", recv.latency,
                  "low polls for frames, which keeps two cores busy, and normal sleeps "
                  "(default: as the relay's pipeline file says)")
      ->type_name("MODE");
  command.add_flag("--copy", recv.copy,
                   "Receive copies, even if the relay's memory could be read in place");
  command
      .add_option("--require", recv.require,
                  "Fail unless frames arrive by this kind of path: rdma or zero-copy")
      ->type_name("PATH");
  command
      .add_option("--connect-timeout", recv.connect_timeout,
                  "Fail if a relay cannot be reached for this long (default: keep trying)")
      ->type_name("TIME");
  command
      .add_option("--token-file", recv.token_file,
                  "Authenticate with this copy of the relay's output.token_file")
      ->type_name("FILE");
  command
      .add_option("--delay", recv.delay,
                  "Simulate a slow consumer by spending this long on each frame, such as 1ms")
      ->type_name("TIME");
  command.footer("Example: headrace recv 127.0.0.1:13341 --verify");
  return command;
}

CLI::App& add_ctl(CLI::App& app, CtlArguments& ctl) {
  using Action = CtlArguments::Action;
  CLI::App& command = *app.add_subcommand(
      "ctl", "Control a running relay: take acquisitions, change its stages, and dump its history");
  command.add_option("ADDRESS", ctl.address, "The relay's control.listen")
      ->required()
      ->type_name("");
  command
      .add_option("--token-file", ctl.token_file,
                  "Authenticate with this copy of the relay's control.token_file")
      ->type_name("FILE");
  command.require_subcommand(1);
  const auto add_action = [&](Action action, const char* name, const char* meaning) -> CLI::App& {
    // The generated usage line may show the address last.
    const std::string order =
        fmt::format("The address comes first: headrace ctl ADDRESS {} ...", name);
    return *command.add_subcommand(name, meaning)
                ->footer(order)
                ->fallthrough()
                ->callback([&ctl, action] { ctl.action = action; });
  };
  CLI::App& arm = add_action(Action::arm, "arm", "Arm an acquisition, and print its id");
  CLI::App& wait =
      add_action(Action::wait, "wait", "Wait until an acquisition is over, and print its status");
  CLI::App& end =
      add_action(Action::end, "end", "End an acquisition with what has come, and print its status");
  CLI::App& status = add_action(Action::status, "status", "Print an acquisition's status");
  CLI::App& list =
      add_action(Action::list, "list", "Print the statuses of the latest acquisitions");
  add_action(Action::stages, "stages", "Print the stages and their values");
  CLI::App& set = add_action(Action::set, "set", "Change a stage's values between two frames");
  CLI::App& dump =
      add_action(Action::dump, "dump", "Record the frames around this moment, from record.history");
  arm.add_option("FILE,--file", ctl.file,
                 "Record to this file in control.folder (default: record nothing)")
      ->type_name("FILE");
  arm.add_option("--frames", ctl.frames, "Expect this many frames (default: go on until `end`)")
      ->type_name("N");
  dump.add_option("FILE,--file", ctl.file, "Record to this file in control.folder")
      ->required()
      ->type_name("FILE");
  dump.add_option("--before", ctl.before, "Begin this long ago, such as 5s")->type_name("TIME");
  dump.add_option("--after", ctl.after, "End this long from now, such as 1s")->type_name("TIME");
  set.add_option("STAGE", ctl.number, "The stage's index, from 0")->required()->type_name("");
  set.add_option("VALUES", ctl.values, "Each as KEY=VALUE, with JSON or plain text as the value")
      ->required()
      ->type_name("");
  arm.add_option("--timeout", ctl.timeout,
                 "Once it has begun, let a silence this long end it (default: assemble.timeout)")
      ->type_name("TIME");
  for (CLI::App* action : {&arm, &dump}) {
    action
        ->add_option("--metadata", ctl.values,
                     "Add this key, or the keys of this JSON object, to the metadata")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    action->add_flag("--wait", ctl.wait, "Wait until it is over, and print its status");
  }
  for (CLI::App* action : {&wait, &end}) {
    action
        ->add_option("--timeout", ctl.longest_wait,
                     "Exit with status 3 if it is not over after this long")
        ->type_name("TIME");
  }
  for (CLI::App* action : {&wait, &end, &status})
    action->add_option("ID", ctl.number, "Its id (default: the latest)")->type_name("");
  for (CLI::App* action : {&wait, &status, &list})
    action->add_flag("--dump", ctl.of_dumps, "Ask about dumps instead of acquisitions");
  command.footer("Example: headrace ctl 127.0.0.1:9465 arm scan12.h5 --frames 1000 --wait");
  return command;
}

CLI::App& add_inspect(CLI::App& app, InspectArguments& inspect) {
  CLI::App& command = *app.add_subcommand(
      "inspect", "Describe the streams in a packet capture, and infer their packet layouts");
  command.add_option("CAPTURE", inspect.capture, "A pcap or pcapng file, or - for standard input")
      ->required()
      ->type_name("");
  auto* json = command.add_flag("--json", inspect.json, "Print the results as JSON");
  command.add_flag("--suggest", inspect.suggest, "Print a pipeline file for the busiest stream")
      ->excludes(json);
  command
      .add_option("--port", inspect.ports,
                  "Look only at this destination port; repeat the option for more ports")
      ->type_name("N")
      ->allow_extra_args(false);
  command.footer("Example: headrace inspect scan.pcapng --suggest > pipeline.yaml");
  return command;
}

CLI::App& add_pedestal(CLI::App& app, PedestalArguments& pedestal) {
  CLI::App& command = *app.add_subcommand(
      "pedestal", "Make a detector's pedestals, noise and mask from recordings of dark frames");
  command
      .add_option(
          "RECORDING", pedestal.recordings,
          "Recordings of raw dark frames; a Jungfrau's gain stages may be in one or several")
      ->required()
      ->type_name("");
  command
      .add_option("--save", pedestal.save.file,
                  "Write the result to this .h5 file, or to X.npy, X.noise.npy and X.mask.npy")
      ->required()
      ->type_name("FILE");
  command.add_flag("--force", pedestal.save.force, "Let --save overwrite an existing file");
  command.add_flag(
      "--plain", pedestal.plain,
      "Average plain values into a dark for flat_field, instead of a Jungfrau's words");
  command.add_option("--skip", pedestal.skip, "Leave out the first N frames of each recording")
      ->type_name("N");
  command
      .add_option("--max-noise", pedestal.max_noise,
                  "Mask pixels whose noise is above this many times the median (default: 5)")
      ->type_name("FACTOR");
  command
      .add_option("--max-bad", pedestal.max_bad,
                  "Mask pixels that are invalid or in the wrong gain stage in more than this share "
                  "of the frames (default: 1%)")
      ->type_name("SHARE");
  command
      .add_option("--relay", pedestal.relay,
                  "Take this relay's frames from recordings that have those of several")
      ->type_name("N");
  add_report(command, pedestal.report, "the pedestal's");
  command.footer("Example: headrace pedestal g0.h5 g1.h5 g2.h5 --save pedestal.h5");
  return command;
}

CLI::App& add_doctor(CLI::App& app, DoctorArguments& doctor) {
  CLI::App& command = *app.add_subcommand(
      "doctor", "Check this machine's set-up, and show which path frames will take");
  command
      .add_option("ADDRESS", doctor.address,
                  "A relay's address, to test the connection from it too; the test takes no frames "
                  "from the stream")
      ->type_name("");
  auto* pipeline = command
                       .add_option("--pipeline", doctor.pipeline.file,
                                   "Also check that this pipeline file can run on this machine")
                       ->type_name("FILE");
  command
      .add_option("--set", doctor.pipeline.changes, "Change or add a key of the --pipeline file")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false)
      ->needs(pipeline);
  command
      .add_option("--memory", doctor.memory,
                  "Test only this kind of memory: host, pinned or device (default: all)")
      ->type_name("KIND");
  command.add_option("--gpu", doctor.gpu, "Use this CUDA device (default: 0)")->type_name("N");
  command
      .add_option("--token-file", doctor.token_file,
                  "Authenticate with this copy of the relay's output.token_file")
      ->type_name("FILE");
  command.add_flag("--json", doctor.json, "Print the results as JSON");
  command.footer("Example: headrace doctor 192.0.2.1:13341 --memory device");
  return command;
}

CLI::App& add_bench(CLI::App& app, BenchArguments& bench) {
  CLI::App& command = *app.add_subcommand(
      "bench", "Measure Headrace's speed on this machine, and compare it with baselines");
  command
      .add_option(
          "NAME", bench.name,
          "The benchmark to run: transport, assemble, process, pipeline, pairings, latency, cpu, "
          "stages, compress or python (default: all but python)")
      ->type_name("");
  command.add_flag("--json", bench.json, "Print the results as JSON");
  command.add_flag("--quick", bench.quick, "Run only the main rows, with shorter repeats");
  command.add_flag("--cpu", bench.cpu, "Do not use the GPU");
  command.add_option("--only", bench.only, "Run only the rows whose names contain this text")
      ->type_name("TEXT");
  command.add_option("--ports", bench.ports, "Use this many ports in the rows that have several")
      ->check(CLI::Range(1, 64))
      ->type_name("N");
  command
      .add_option("--hold", bench.hold,
                  "Hold each lossless rate for this long (default: 30s, or 0.4s with --quick)")
      ->type_name("DURATION");
  command.add_option("--set", bench.changes, "Change or add a key of the rows' pipelines")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false);
  auto* listen = command
                     .add_option("--listen", bench.listen,
                                 "Measure between two hosts: listen at this address and send")
                     ->type_name("HOST:PORT");
  command
      .add_option(
          "--connect", bench.connect,
          "Measure between two hosts: connect to this address, receive, and print the result")
      ->type_name("HOST:PORT")
      ->excludes(listen);
  command
      .add_option(
          "--memory", bench.memory,
          "With --listen or --connect, use this kind of memory here: auto, host, pinned or device")
      ->type_name("KIND");
  // These are hidden. A benchmark uses them to start its consumer process.
  command.add_option("--consume", bench.consume)->group("");
  command.add_flag("--copy", bench.copy)->group("");
  command.add_option("--threads", bench.threads)->group("");
  command.add_option("--time-arrivals", bench.time_arrivals)->group("");
  command.add_option("--plain-ucx", bench.plain_ucx)->group("");
  command.footer("Example: headrace bench --quick");
  return command;
}

/// Only Python can find out what a Python stage puts out, so `doctor` checks the stages before it.
void leave_out_python(PipelineArguments& pipeline) {
  if (!std::filesystem::is_regular_file(pipeline.file)) return;
  const Setting root = Setting::load(pipeline.file, pipeline.changes);
  const std::optional<std::size_t> first = first_python_stage(root);
  if (!first) return;
  const std::span rest = root.find("stages")->items().subspan(*first);
  log::info(
      "{}: the stages from here on are left out; check them with `python -m headrace run "
      "--check`",
      rest.front().location());
  if (*first == 0) {  // A single stage need not be in a list, and then it has no index.
    pipeline.changes.emplace_back("stages=null");
    return;
  }
  for (const Setting& stage : rest) pipeline.changes.push_back("stages." + stage.key() + "=null");
}

Exit dispatch(int argc, char** argv) {
  CLI::App app(
      "Headrace assembles an instrument's packets into frames, processes them on the GPU or the "
      "CPU, and delivers them to your programs over UCX.",
      "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION " (UCX " + ucx::version() + ")");
  app.footer(
      "Examples:\n  headrace demo\n  headrace inspect scan.pcap --suggest > pipeline.yaml\n  "
      "headrace run pipeline.yaml --save frames.npy");
  app.require_subcommand(0, 1);
  DemoArguments demo_arguments;
  RunArguments run_arguments;
  SendArguments send_arguments;
  RecvArguments recv_arguments;
  CtlArguments ctl_arguments;
  InspectArguments inspect_arguments;
  PedestalArguments pedestal_arguments;
  DoctorArguments doctor_arguments;
  BenchArguments bench_arguments;
  const CLI::App& demo_command = add_demo(app, demo_arguments);
  const CLI::App& run_command = add_run(app, run_arguments);
  const CLI::App& send_command = add_send(app, send_arguments);
  const CLI::App& recv_command = add_recv(app, recv_arguments);
  const CLI::App& ctl_command = add_ctl(app, ctl_arguments);
  const CLI::App& inspect_command = add_inspect(app, inspect_arguments);
  const CLI::App& pedestal_command = add_pedestal(app, pedestal_arguments);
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
  if (secure_getenv(kPythonAsks) != nullptr) {
    if (run_command.parsed()) print(answer_python(run_arguments, log_arguments));
    return Exit::done;
  }
  prepare_process(log_arguments);
  if (demo_command.parsed()) return demo(demo_arguments);
  if (run_command.parsed()) return run(run_arguments);
  if (send_command.parsed()) return send(send_arguments);
  if (recv_command.parsed()) return recv(recv_arguments);
  if (ctl_command.parsed()) return ctl(ctl_arguments);
  if (inspect_command.parsed()) return inspect_capture(inspect_arguments);
  if (pedestal_command.parsed()) return make_pedestal(pedestal_arguments);
  if (doctor_command.parsed()) {
    leave_out_python(doctor_arguments.pipeline);
    return run_doctor(doctor_arguments);
  }
  if (bench_command.parsed()) return benchmark(bench_arguments);
  log::write(log::Level::error, app.help());
  return Exit::bad_input;
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  return headrace::cli::exit_status_of([&] { return headrace::cli::dispatch(argc, argv); });
}
