// Each command's options as the user typed them, and the function that runs the command.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headrace::cli {

enum class Exit : std::uint8_t { done = 0, failed = 1, bad_input = 2, timed_out = 3 };

struct LogArguments {
  bool verbose = false;
  bool quiet = false;
  bool timestamps = false;
};

struct PipelineArguments {
  std::string file;
  std::vector<std::string> changes;
};

struct SaveArguments {
  std::string file;
  bool force = false;
};

struct RunArguments {
  PipelineArguments pipeline;
  SaveArguments save;
  std::string report;
  std::string duration;
  bool check = false;
};

struct SendArguments {
  PipelineArguments pipeline;
  std::string frames;
  std::string rate;
  std::string capture;
  std::vector<std::uint16_t> ports;
  std::string mac;
  std::string drop = "0";
  std::string reorder = "0";
  std::string duplicate = "0";
  std::string seed = "1";
  unsigned threads = 0;
  std::string report;
};

struct RecvArguments {
  std::vector<std::string> addresses;
  SaveArguments save;
  std::string report;
  std::string metadata;
  bool verify = false;
  std::optional<std::string> group;
  bool latest = false;
  bool follow = false;
  bool join = false;
  std::string join_timeout;
  std::string by_id;
  std::string run = "1";
  bool copy = false;
  std::string latency;
  std::string require;
  std::string connect_timeout;
  std::optional<std::string> token_file;
  std::string capacity;
  std::string memory = "auto";
  int gpu = 0;
  std::string delay = "0";
  std::string frames;
};

struct CtlArguments {
  enum class Action : std::uint8_t { arm, wait, end, status, list, stages, set, dump };

  std::string address;
  std::optional<std::string> token_file;
  Action action = Action::status;
  /// An acquisition's or a dump's id, or a stage's index.
  std::string number;
  std::optional<std::string> file;
  std::optional<std::string> frames;
  /// The metadata, or a stage's new values.
  std::vector<std::string> values;
  std::optional<std::string> before;
  std::optional<std::string> after;
  bool of_dumps = false;
  bool wait = false;
  /// How long a silence ends the acquisition.
  std::optional<std::string> timeout;
  std::optional<std::string> longest_wait;
};

struct DoctorArguments {
  std::string address;
  PipelineArguments pipeline;
  std::string memory = "auto";
  int gpu = 0;
  std::optional<std::string> token_file;
  bool json = false;
};

struct InspectArguments {
  std::string capture;
  std::vector<std::uint16_t> ports;
  bool json = false;
  bool suggest = false;
};

struct PedestalArguments {
  std::vector<std::string> recordings;
  SaveArguments save;
  bool plain = false;
  std::string skip = "0";
  std::string relay;
  std::string max_noise;
  std::string max_bad;
  std::string report;
};

struct DemoArguments {
  std::string live;
  std::string frames;
  std::string rate;
  std::string report;
};

struct BenchArguments {
  std::string name;
  bool json = false;
  bool quick = false;
  bool cpu = false;
  std::string only;
  std::vector<std::string> changes;
  unsigned ports = 0;
  std::string hold;
  std::string listen;
  std::string connect;
  std::string plain_ucx;
  std::string memory = "auto";
  std::string consume;
  std::string time_arrivals;
  bool copy = false;
  unsigned threads = 1;
};

Exit run(const RunArguments& arguments);
Exit send(const SendArguments& arguments);
Exit recv(const RecvArguments& arguments);
Exit ctl(const CtlArguments& arguments);
Exit run_doctor(const DoctorArguments& arguments);
Exit inspect_capture(const InspectArguments& arguments);
Exit make_pedestal(const PedestalArguments& arguments);
Exit benchmark(const BenchArguments& arguments);
Exit demo(const DemoArguments& arguments);

}  // namespace headrace::cli
