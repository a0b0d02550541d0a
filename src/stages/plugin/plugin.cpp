// The `plugin` stage: finds a user's stage, which has the C interface of headrace/stage.h, and
// plans it.
#include "stages/plugin/plugin.hpp"

#include <dlfcn.h>
#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/plugin/planned_plugin.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

/// The library is never unloaded: threads and CUDA's exit handlers may still use its code.
headrace_stage load_plugin(const std::filesystem::path& path) {
  void* const library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): dlerror's state is thread-local.
  if (library == nullptr) reject("cannot load it: {}", dlerror());
  const auto entry =
      reinterpret_cast<decltype(&headrace_plugin)>(dlsym(library, "headrace_plugin"));
  const headrace_stage* const stage = entry != nullptr ? entry() : nullptr;
  if (stage == nullptr) {
    reject("{} has no stage; include headrace/stage.h, and define headrace_plugin()",
           path.string());
  }
  return copy_of_stage(*stage);
}

headrace_stage find_plugin(const StageRequest& request) {
  const Setting* path = request.setting.find("path");
  const Setting* name = request.setting.find("name");
  if ((path == nullptr) == (name == nullptr))
    request.setting.refuse(
        "give the `path` of a library, or the `name` of a stage in this program");
  if (path != nullptr)
    return path->with_location([&] { return load_plugin(request.context.folder / path->text()); });
  const headrace_stage* const own = request.context.own_stages.find(name->text());
  if (own == nullptr) name->refuse("this program has added no such stage; give a library's `path`");
  return *own;
}

void check_members(const Setting& setting, const headrace_stage& stage) {
  if (stage.abi == 0 || stage.abi > HEADRACE_STAGE_ABI) {
    setting.refuse(
        fmt::format("the stage's `abi` is {}, and this Headrace takes 1 to {}; build the stage "
                    "with this version's headrace/stage.h",
                    stage.abi, HEADRACE_STAGE_ABI));
  }
  if (stage.flags >= 2 * HEADRACE_STAGE_GIVES_RESULTS)
    setting.refuse("the stage has `flags` that this Headrace does not know; upgrade Headrace");
  const bool gives_results = (stage.flags & HEADRACE_STAGE_GIVES_RESULTS) != 0;
  if (gives_results && stage.abi < 2)
    setting.refuse("HEADRACE_STAGE_GIVES_RESULTS needs an `abi` of 2 or more");
  if (stage.flush != nullptr && !gives_results)
    setting.refuse("a stage with `flush` needs HEADRACE_STAGE_GIVES_RESULTS in `flags`");
  if (stage.process == nullptr || (stage.flags & (HEADRACE_STAGE_CPU | HEADRACE_STAGE_CUDA)) == 0)
    setting.refuse("the stage needs `process`, and HEADRACE_STAGE_CPU or _CUDA in `flags`");
}

PlannedPlugin::Options read_plugin_options(const Setting& given, const headrace_stage& stage) {
  std::vector<std::string_view> keys;
  for (const char* const* key = stage.options; key != nullptr && *key != nullptr; ++key)
    keys.emplace_back(*key);
  if (keys.empty() && !given.entries().empty()) given.refuse("this stage takes no options");
  given.allow(keys);
  PlannedPlugin::Options options;
  for (const Setting& option : given.entries()) {
    std::string& value = options[option.key()];
    for (const Setting& item : option.items()) {
      if (option.items().size() > 1 && item.text().find(',') != std::string::npos)
        item.refuse(
            "an item may not contain a comma, because the stage gets the list joined by commas");
      value += item.text() + ",";
    }
    if (!value.empty()) value.pop_back();
  }
  return options;
}

FrameType read_output_type(const headrace_type& type) {
  const std::span shape(type.shape, std::min<std::uint32_t>(type.axes, HEADRACE_MOST_AXES));
  double elements = 1;
  for (const std::uint64_t length : shape) elements *= static_cast<double>(length);
  if (type.dtype == nullptr || type.axes == 0 || type.axes > HEADRACE_MOST_AXES || elements < 1 ||
      elements > kGiB) {
    reject("the stage's output needs a dtype, 1 to {} axes, and 1 byte to 1 GiB",
           HEADRACE_MOST_AXES);
  }
  return {parse_dtype(type.dtype), {shape.begin(), shape.end()}, type.marks_invalid != 0};
}

/// Chain::read checks them against the other fields, so one more than it allows is enough.
std::vector<std::string> read_added_fields(const headrace_type& type) {
  std::vector<std::string> names;
  for (const char* const* name = type.added_fields;
       name != nullptr && *name != nullptr && names.size() <= Chain::kMaxFields; ++name) {
    names.push_back(parse_field_name({*name, strnlen(*name, kLongestAddedField + 1)}));
  }
  return names;
}

void check_plugin_device(const PlannedPlugin& plugin, bool on_gpu) {
  if (plugin.has(on_gpu ? HEADRACE_STAGE_CUDA : HEADRACE_STAGE_CPU)) return;
  reject("this stage runs only on {}; set compute.device: {}", on_gpu ? "the CPU" : "a GPU",
         on_gpu ? "cpu" : "cuda:0");
}

/// Calls the plugin's `plan`, and gives the stage the output that it states.
void plan_plugin(const StageRequest& request, PlannedPlugin& plugin, Stage& stage) {
  const Setting& setting = request.setting;
  const bool gives_results = plugin.has(HEADRACE_STAGE_GIVES_RESULTS);
  if (gives_results) {
    plugin.setup.gpu = request.context.gpu ? request.context.gpu().value_or(-1) : -1;
    setting.with_location([&] { check_plugin_device(plugin, plugin.setup.gpu >= 0); });
  }
  headrace_type type = plugin.input_type;
  // Setting::refuse would shorten the message, which may be a traceback.
  if (const char* why =
          plugin.stage.plan != nullptr ? plugin.stage.plan(&plugin.setup, &type) : nullptr)
    reject("{}: {}", plugin.location, why);
  stage.output = setting.with_location([&] { return read_output_type(type); });
  if (plugin.stage.abi < 2) return;
  stage.added_fields = setting.with_location([&] { return read_added_fields(type); });
  if (!stage.added_fields.empty() && !gives_results)
    setting.refuse("a stage with `added_fields` needs HEADRACE_STAGE_GIVES_RESULTS in `flags`");
}

void apply_plugin_flags(const Setting& setting, const PlannedPlugin& plugin, Stage& stage) {
  stage.vetoes = plugin.has(HEADRACE_STAGE_VETOES);
  if (plugin.has(HEADRACE_STAGE_READS_ONLY)) {
    stage.writes = Stage::Writes::nothing;
    if (stage.output != stage.input)
      setting.refuse("a stage with HEADRACE_STAGE_READS_ONLY must keep the type");
  } else if (!plugin.has(HEADRACE_STAGE_KEEPS_PLACES)) {
    stage.spread = [all = stage.output.elements()](const ElementRanges&) {
      return ElementRanges{{0, all}};
    };
  } else if (stage.output.elements() != stage.input.elements()) {
    setting.refuse("a stage with HEADRACE_STAGE_KEEPS_PLACES must keep the number of elements");
  }
}

Stage stage_of_plugin(const StageRequest& request, const std::shared_ptr<PlannedPlugin>& plugin,
                      const nlohmann::json& parameters) {
  Stage stage = request.begin(parameters);
  for (const char* key : {"name", "path", "call"}) {
    if (parameters.contains(key) && parameters[key].is_string()) stage.code = parameters[key];
  }
  plan_plugin(request, *plugin, stage);
  apply_plugin_flags(request.setting, *plugin, stage);
  stage.lost_input = Stage::LostInput::blanks;
  stage.is_plugin = true;
  stage.check_device = [plugin](bool on_gpu) { check_plugin_device(*plugin, on_gpu); };
  if (plugin->has(HEADRACE_STAGE_GIVES_RESULTS)) {
    stage.open_results = std::bind_front(open_result_plugin, plugin);
  } else {
    stage.open = std::bind_front(open_plugin, plugin);
  }
  return stage;
}

Stage make_plugin(const StageRequest& request) {
  const Setting& setting = request.setting;
  const headrace_stage stage = find_plugin(request);
  check_members(setting, stage);
  const Setting* given = setting.find("options");
  const auto options =
      given != nullptr ? read_plugin_options(*given, stage) : PlannedPlugin::Options();
  const char* const key = setting.find("path") != nullptr ? "path" : "name";
  return stage_of_plugin(request, std::make_shared<PlannedPlugin>(request, stage, nullptr, options),
                         {{key, setting.require(key, "").text()}, {"options", options}});
}

}  // namespace

PlannedPlugin::PlannedPlugin(const StageRequest& request, const headrace_stage& given,
                             std::shared_ptr<const void> keeper, Options given_options)
    : owner(std::move(keeper)),
      stage(given),
      location(request.setting.location()),
      folder(std::filesystem::absolute(request.context.folder / ".").lexically_normal().string()),
      fields(request.context.fields),
      options(std::move(given_options)) {
  for (const char* const* key = stage.options; key != nullptr && *key != nullptr; ++key) {
    const auto found = options.find(*key);
    values.push_back(found != options.end() ? found->second.c_str() : nullptr);
  }
  for (const std::string& field : fields) field_names.push_back(field.c_str());
  const FrameType& input = request.input;
  input_type = {name_of(input.dtype).data(),  // NOLINT(bugprone-suspicious-stringview-data-usage)
                static_cast<std::uint32_t>(input.shape.size()),
                {},
                input.marks ? 1U : 0U};
  std::ranges::copy(input.shape, input_type.shape);
  setup = {stage.context,
           &input_type,
           values.data(),
           folder.c_str(),
           static_cast<std::uint32_t>(fields.size()),
           field_names.data(),
           -1,
           0};
}

Stage plugin_stage(const StageRequest& request, const headrace_stage& stage,
                   std::shared_ptr<const void> owner, const nlohmann::json& parameters) {
  const headrace_stage copy = copy_of_stage(stage);
  check_members(request.setting, copy);
  return stage_of_plugin(
      request,
      std::make_shared<PlannedPlugin>(request, copy, std::move(owner), PlannedPlugin::Options()),
      parameters);
}

StageType stage_types::plugin() { return {{"path", "name", "options"}, make_plugin}; }

}  // namespace headrace
