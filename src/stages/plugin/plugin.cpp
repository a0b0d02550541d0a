// The `plugin` stage: runs a user's stage through the C interface of headrace/stage.h.
#include <dlfcn.h>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/launch.hpp"
#include "stages/select/selection.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

static_assert(sizeof(headrace_range) == sizeof(ByteRange));

/// The library is never unloaded: threads and CUDA's exit handlers may still use its code.
const headrace_stage& load_plugin(const std::filesystem::path& path) {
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
  return *stage;
}

headrace_stage find_plugin(const StageRequest& request) {
  const Setting* path = request.setting.find("path");
  const Setting* name = request.setting.find("name");
  if ((path == nullptr) == (name == nullptr))
    request.setting.refuse(
        "give the `path` of a library, or the `name` of a stage in this program");
  const OwnStages& own = request.context.own_stages;
  if (name != nullptr && !own.contains(name->text()))
    name->refuse("this program has added no such stage; give a library's `path`");
  const headrace_stage& stage = path != nullptr ? *path->with_location([&] {
    return &load_plugin(request.context.folder / path->text());
  })
                                                : own.at(name->text());
  if (stage.abi == 0 || stage.abi > HEADRACE_STAGE_ABI) {
    request.setting.refuse(
        fmt::format("the stage's `abi` is {}, and this Headrace takes 1 to {}; build the stage "
                    "with this version's headrace/stage.h",
                    stage.abi, HEADRACE_STAGE_ABI));
  }
  if (stage.flags >= 2 * HEADRACE_STAGE_READS_ONLY)
    request.setting.refuse(
        "the stage has `flags` that this Headrace does not know; upgrade Headrace");
  if (stage.process == nullptr || (stage.flags & (HEADRACE_STAGE_CPU | HEADRACE_STAGE_CUDA)) == 0)
    request.setting.refuse("the stage needs `process`, and HEADRACE_STAGE_CPU or _CUDA in `flags`");
  return stage;
}

/// A user's stage with its setup, and the strings that the setup points to.
struct Plugin {
  explicit Plugin(const StageRequest& request)
      : stage(find_plugin(request)),
        location(request.setting.location()),
        folder(std::filesystem::absolute(request.context.folder / ".").lexically_normal().string()),
        fields(request.context.fields) {
    std::vector<std::string_view> keys;
    for (const char* const* key = stage.options; key != nullptr && *key != nullptr; ++key)
      keys.emplace_back(*key);
    if (const Setting* given = request.setting.find("options")) {
      if (keys.empty() && !given->entries().empty()) given->refuse("this stage takes no options");
      given->allow(keys);
      for (const Setting& option : given->entries()) {
        std::string& value = options[option.key()];
        for (const Setting& item : option.items()) {
          if (option.items().size() > 1 && item.text().find(',') != std::string::npos)
            item.refuse(
                "an item may not contain a comma, because the stage gets the list joined by "
                "commas");
          value += item.text() + ",";
        }
        if (!value.empty()) value.pop_back();
      }
    }
    for (const std::string_view key : keys) {
      const auto found = options.find(std::string(key));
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
  Plugin(Plugin&&) = delete;

  [[nodiscard]] bool has(std::uint32_t flag) const { return (stage.flags & flag) != 0; }

  [[nodiscard]] FrameType plan() const {
    headrace_type type = input_type;
    if (const char* why = stage.plan != nullptr ? stage.plan(&setup, &type) : nullptr)
      reject("{}", why);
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

  headrace_stage stage;
  std::string location;
  std::string folder;
  std::vector<std::string> fields;
  std::map<std::string, std::string> options;
  std::vector<const char*> values;
  std::vector<const char*> field_names;
  headrace_type input_type{};
  headrace_setup setup{};
};

class OpenPlugin {
 public:
  OpenPlugin(std::shared_ptr<const Plugin> plugin, const StageContext& context)
      : plugin_(std::move(plugin)),
        setup_(plugin_->setup),
        state_(plugin_->stage.context),
        context_(context),
        rejects_(context.processor.memory(), 2 * sizeof(std::uint32_t) * context.max_frames),
        frames_(context.max_frames) {
    for (const headrace_frame& frame : frames_) pointers_.push_back(&frame);
    setup_.gpu = context.gpu.value_or(-1);
    setup_.most_frames = context.max_frames;
    if (plugin_->stage.open == nullptr) return;
    if (const char* why = plugin_->stage.open(&setup_, &state_))
      reject("{}: {}", plugin_->location, why);
  }
  OpenPlugin(OpenPlugin&&) = delete;
  ~OpenPlugin() {
    if (plugin_->stage.close != nullptr) plugin_->stage.close(state_);
  }

  void process(const Frames& frames, std::span<const FrameInfo> infos) {
    Processor& processor = context_.processor;
    const bool vetoes = plugin_->has(HEADRACE_STAGE_VETOES);
    const std::span<std::byte> all{rejects_.data(), frames.count * sizeof(std::uint32_t)};
    if (vetoes) processor.fill({&all, 1}, 0, 1);
    processor.enqueue(
        [this, frames, own = std::vector(infos.begin(), infos.end())] { call(frames, own); });
    if (!vetoes) return;
    // The plugin's rejections reach the keep flags through a selection: each rejection word is
    // treated as a frame of one element, which passes if it is 0.
    run_on(processor, cpu::count, HEADRACE_CUDA_ONLY(cuda::count),
           Selection{.dtype = DType::uint32, .elements = 1, .lowest = 0, .highest = 0}, 1U,
           Frames{rejects_.data(), nullptr, frames.count, frames.keep, frames.threads},
           Counts{rejects_.as<std::uint32_t>() + context_.max_frames, context_.totals, nullptr});
  }

 private:
  void call(const Frames& frames, std::span<const FrameInfo> infos) {
    std::ranges::transform(infos, frames_.begin(), [](const FrameInfo& info) {
      return headrace_frame{info.id,
                            info.received.time_since_epoch().count(),
                            info.restarts,
                            static_cast<std::uint32_t>(info.missing.size()),
                            reinterpret_cast<const headrace_range*>(info.missing.data()),
                            info.fields.data()};
    });
    const headrace_batch batch{
        frames.count,
        frames.from,
        plugin_->has(HEADRACE_STAGE_READS_ONLY) ? nullptr : frames.to,
        frames.keep,
        plugin_->has(HEADRACE_STAGE_VETOES) ? rejects_.as<std::uint32_t>() : nullptr,
        pointers_.data(),
        context_.processor.stream()};
    if (const char* why = plugin_->stage.process(state_, &batch))
      fail("{}: the stage failed: {}", plugin_->location, why);
  }

  std::shared_ptr<const Plugin> plugin_;
  headrace_setup setup_;
  void* state_;
  StageContext context_;
  Buffer rejects_;  // The second half is scratch memory for the selection.
  std::vector<headrace_frame> frames_;
  std::vector<const headrace_frame*> pointers_;
};

Stage make_plugin(const StageRequest& request) {
  const Setting& setting = request.setting;
  const auto plugin = std::make_shared<const Plugin>(request);
  const char* const key = setting.find("path") != nullptr ? "path" : "name";
  Stage stage =
      request.begin({{key, setting.require(key, "").text()}, {"options", plugin->options}});
  stage.output = setting.with_location([&] { return plugin->plan(); });
  stage.lost_input = Stage::LostInput::blanks;
  stage.is_plugin = true;
  stage.vetoes = plugin->has(HEADRACE_STAGE_VETOES);
  if (plugin->has(HEADRACE_STAGE_READS_ONLY)) {
    stage.writes = Stage::Writes::nothing;
    if (stage.output != request.input)
      setting.refuse("a stage with HEADRACE_STAGE_READS_ONLY must keep the type");
  } else if (!plugin->has(HEADRACE_STAGE_KEEPS_PLACES)) {
    stage.spread = [all = stage.output.elements()](const ElementRanges&) {
      return ElementRanges{{0, all}};
    };
  } else if (stage.output.elements() != request.input.elements()) {
    setting.refuse("a stage with HEADRACE_STAGE_KEEPS_PLACES must keep the number of elements");
  }
  stage.check_device = [plugin](bool on_gpu) {
    if (plugin->has(on_gpu ? HEADRACE_STAGE_CUDA : HEADRACE_STAGE_CPU)) return;
    reject("this stage runs only on {}; set compute.device: {}", on_gpu ? "the CPU" : "a GPU",
           on_gpu ? "cpu" : "cuda:0");
  };
  stage.open = [plugin](const StageContext& context) -> Step {
    return std::bind_front(&OpenPlugin::process, std::make_shared<OpenPlugin>(plugin, context));
  };
  return stage;
}

}  // namespace

StageType stage_types::plugin() { return {{"path", "name", "options"}, make_plugin}; }

}  // namespace headrace
