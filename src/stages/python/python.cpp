// The `python` stage: presents a function that Python hosts as a plugin.
#include "stages/python/python.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/headroom.hpp"
#include "core/json_text.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "memory/buffer_registry.hpp"
#include "stages/plugin/plugin.hpp"
#include "stages/stage_table.hpp"
#include "yaml/typed_value.hpp"

namespace headrace {
namespace {

thread_local PythonHost* current_host = nullptr;

/// A stage that the host has loaded, with the strings that the C interface points to.
class HostedStage {
 public:
  HostedStage(PythonHost& host, const nlohmann::json& answer)
      : host_(host),
        index_(answer.at("index")),
        dtype_(answer.at("dtype")),
        shape_(answer.at("shape").get<std::vector<std::uint64_t>>()),
        fields_(answer.at("fields").get<std::vector<std::string>>()) {
    for (const std::string& field : fields_) field_names_.push_back(field.c_str());
    field_names_.push_back(nullptr);
  }
  HostedStage(HostedStage&&) = delete;

  [[nodiscard]] headrace_stage as_plugin(std::uint32_t flags) {
    headrace_stage stage{};
    stage.abi = HEADRACE_STAGE_ABI;
    stage.flags = flags | HEADRACE_STAGE_CPU | HEADRACE_STAGE_CUDA | HEADRACE_STAGE_VETOES |
                  HEADRACE_STAGE_GIVES_RESULTS;
    stage.context = this;
    stage.plan = [](const headrace_setup* setup, headrace_type* output) -> const char* {
      static_cast<const HostedStage*>(setup->context)->describe(*output);
      return nullptr;
    };
    stage.process = [](void* self, const headrace_batch* batch) {
      return static_cast<HostedStage*>(self)->process(*batch, false);
    };
    stage.flush = [](void* self, const headrace_batch* batch) {
      return static_cast<HostedStage*>(self)->process(*batch, true);
    };
    stage.close = [](void* self) { static_cast<HostedStage*>(self)->host_.leave_thread(); };
    return stage;
  }

 private:
  void describe(headrace_type& type) const {
    // A NaN survives a change of type, but an integer's mark is only a number to the function.
    if (dtype_ != type.dtype && dtype_.find("int") != std::string::npos) type.marks_invalid = 0;
    type.dtype = dtype_.c_str();
    type.axes = static_cast<std::uint32_t>(shape_.size());
    std::copy_n(shape_.begin(), std::min<std::size_t>(type.axes, HEADRACE_MOST_AXES), type.shape);
    type.added_fields = field_names_.data();
  }

  const char* process(const headrace_batch& batch, bool flush) {
    try {
      error_ = host_.process(index_, batch, flush);
    } catch (const std::exception& error) {
      error_ = message_of(error);
    }
    return error_.empty() ? nullptr : error_.c_str();
  }

  PythonHost& host_;
  std::size_t index_;
  std::string dtype_;
  std::vector<std::uint64_t> shape_;
  std::vector<std::string> fields_;
  std::vector<const char*> field_names_;
  std::string error_;
};

/// Returns what the keys say of the output, or null if they leave it to a trial.
nlohmann::ordered_json declared_output(const StageRequest& request) {
  const Setting* dtype = request.setting.find("dtype");
  const Setting* shape = request.setting.find("shape");
  const Setting* fields = request.setting.find("fields");
  if (dtype == nullptr && shape == nullptr && fields == nullptr) return nullptr;
  std::vector<std::uint64_t> lengths = request.input.shape;
  if (shape != nullptr) {
    lengths.clear();
    for (const Setting& length : shape->items()) lengths.push_back(length.count(1, kGiB));
  }
  std::vector<std::string> names;
  for (const Setting& name : fields != nullptr ? fields->items() : std::span<const Setting>())
    names.push_back(name.text());
  return {{"dtype", name_of(dtype != nullptr ? dtype->as(parse_dtype) : request.input.dtype)},
          {"shape", lengths},
          {"fields", names}};
}

nlohmann::json ask_host(const StageRequest& request, const std::string& call) {
  const ChainContext& context = request.context;
  nlohmann::ordered_json options = nlohmann::ordered_json::object();
  if (const Setting* given = request.setting.find("options");
      given != nullptr && !given->entries().empty()) {
    options = typed_value(*given, NonFinite::tagged);
  }
  const nlohmann::ordered_json question{
      {"call", call},
      {"options", options},
      {"folder", std::filesystem::absolute(context.folder / ".").string()},
      {"input",
       {{"dtype", name_of(request.input.dtype)},
        {"shape", request.input.shape},
        {"marks", request.input.marks},
        {"fields", context.fields}}},
      {"output", declared_output(request)},
      {"gpu", (context.gpu ? context.gpu() : std::nullopt).value_or(-1)}};
  nlohmann::json answer = nlohmann::json::parse(current_host->plan(json_text(question)));
  if (answer.contains("refusal")) request.setting.refuse(answer.at("refusal").get<std::string>());
  if (answer.contains("failure"))
    fail("{}: {}", request.setting.location(), answer.at("failure").get<std::string>());
  return answer;
}

Stage make_python(const StageRequest& request) {
  const Setting& setting = request.setting;
  const std::string& call = setting.require("call", "module:function").text();
  if (current_host == nullptr) {
    setting.refuse(
        "a Python stage needs Python to host the relay; run this file with `python -m headrace "
        "run`, or with `headrace.run` in Python");
  }
  const Setting* places = setting.find("keeps_places");
  const bool keeps_places = places != nullptr && places->flag();
  BufferRegistry::instance().enable();
  const nlohmann::json answer = ask_host(request, call);
  if (keeps_places &&
      ArrayType{DType::uint8, answer.at("shape")}.size_bytes() != request.input.elements())
    places->refuse("it is for a stage that keeps the number of elements");
  const auto stage = std::make_shared<HostedStage>(*current_host, answer);
  // The options stay private, since they are arguments of a program and may be secrets.
  return plugin_stage(request, stage->as_plugin(keeps_places ? HEADRACE_STAGE_KEEPS_PLACES : 0),
                      stage, {{"call", answer.at("name")}});
}

}  // namespace

PythonHost::PythonHost() { current_host = this; }
PythonHost::~PythonHost() { current_host = nullptr; }

std::optional<std::size_t> first_python_stage(const Setting& root) {
  const Setting* stages = root.find("stages");
  for (std::size_t i = 0; stages != nullptr && i < stages->items().size(); ++i) {
    if (find_stage_type(stages->items()[i]).name == "python") return i;
  }
  return std::nullopt;
}

StageType stage_types::python() {
  return {{"call", "options", "dtype", "shape", "fields", "keeps_places"}, make_python};
}

}  // namespace headrace
