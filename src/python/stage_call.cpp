#include "python/stage_call.hpp"

#include <cstring>
#include <span>

namespace headrace::python {
namespace {

// A column has one 64-bit word for each frame. Those from 0 up are the fields.
constexpr int kIds = -1;
constexpr int kTimes = -2;
constexpr int kRestarts = -3;
constexpr int kLostBefore = -4;
constexpr int kMissingCounts = -5;

using Words = std::vector<std::uint64_t>;

nb::bytes bytes_of(const Words& words) {
  return nb::bytes(words.data(), words.size() * sizeof words[0]);
}

Words words_of(const nb::bytes& bytes) {
  Words words(bytes.size() / sizeof(std::uint64_t));
  if (!words.empty()) std::memcpy(words.data(), bytes.data(), words.size() * sizeof words[0]);
  return words;
}

std::uint64_t word_of(const headrace_frame& frame, int column) {
  switch (column) {
    case kIds:
      return frame.id;
    case kTimes:
      return static_cast<std::uint64_t>(frame.received_ns);
    case kRestarts:
      return frame.restarts;
    case kLostBefore:
      return frame.lost_before;
    case kMissingCounts:
      return frame.missing_count;
    default:
      return frame.fields[column];
  }
}

class StageCall {
 public:
  explicit StageCall(const headrace_batch& batch) : batch_(&batch) {}

  void end() { batch_ = nullptr; }

  [[nodiscard]] nb::tuple facts() const {
    const auto number = [](const void* address) {
      return reinterpret_cast<std::uintptr_t>(address);
    };
    const headrace_batch& it = batch();
    return nb::make_tuple(it.count, it.most_results, number(it.input), number(it.output),
                          number(it.reject), number(it.stream));
  }

  [[nodiscard]] nb::bytes column(int column) const {
    Words words;
    for (const headrace_frame* frame : frames()) words.push_back(word_of(*frame, column));
    return bytes_of(words);
  }

  /// Returns three words for each range: the frame's index, the offset and the size.
  [[nodiscard]] nb::bytes missing() const {
    Words words;
    for (std::uint64_t index = 0; const headrace_frame* frame : frames()) {
      for (const headrace_range& range : std::span(frame->missing, frame->missing_count))
        words.insert(words.end(), {index, range.offset, range.size});
      ++index;
    }
    return bytes_of(words);
  }

  /// `counts` says how many frames each result takes. If it is empty, each takes one.
  void add_results(std::size_t results, const nb::bytes& counts, bool handles_loss) {
    const Words frames = words_of(counts);
    for (std::size_t i = 0; i < results; ++i) {
      headrace_result* const result =
          batch().add_result(batch_, frames.empty() ? 1 : static_cast<std::uint32_t>(frames.at(i)));
      if (result == nullptr) fail("the relay refused a result");
      result->handles_loss = handles_loss ? 1 : 0;
      results_.push_back(result);
    }
  }

  void set_column(int column, const nb::bytes& values) {
    for (std::size_t i = 0; const std::uint64_t word : words_of(values)) {
      headrace_result& it = result(i++);
      if (column == kIds) it.id = word;
      if (column == kTimes) it.received_ns = static_cast<std::int64_t>(word);
      if (column >= 0) it.fields[column] = word;
    }
  }

  /// Takes ranges in the form that `missing` returns.
  void mark_missing(const nb::bytes& ranges) {
    const Words words = words_of(ranges);
    for (std::size_t at = 0; at + 2 < words.size(); at += 3) {
      headrace_result& it = result(words[at]);
      batch_->mark_missing(&it, words[at + 1], words[at + 2]);
    }
  }

 private:
  [[nodiscard]] const headrace_batch& batch() const {
    if (batch_ == nullptr)
      fail("`info` is valid only during the stage's call; keep its attributes, such as info.ids");
    return *batch_;
  }
  [[nodiscard]] std::span<const headrace_frame* const> frames() const {
    return {batch().frames, batch().count};
  }
  [[nodiscard]] headrace_result& result(std::size_t index) const {
    static_cast<void>(batch());
    return *results_.at(index);
  }

  const headrace_batch* batch_;
  std::vector<headrace_result*> results_;
};

}  // namespace

LentCall::LentCall(const headrace_batch& batch) : object_(nb::cast(StageCall(batch))) {}
LentCall::~LentCall() { nb::inst_ptr<StageCall>(object_)->end(); }

void bind_stage_call(nb::module_& module) {
  nb::class_<StageCall>(module, "StageCall")
      .def("facts", &StageCall::facts)
      .def("column", &StageCall::column)
      .def("missing", &StageCall::missing)
      .def("add_results", &StageCall::add_results)
      .def("set_column", &StageCall::set_column)
      .def("mark_missing", &StageCall::mark_missing);
}

}  // namespace headrace::python
