#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "headrace/subscriber.hpp"
#include "record/metadata_file.hpp"
#include "record/recording.hpp"
#include "tools/cli/commands.hpp"
#include "transport/batch/batch.hpp"

namespace headrace::cli {

/// The files of `recv --save` and `recv --metadata`. They take the streams of several relays, each
/// of which may be replaced by another.
class ReceivedFiles {
 public:
  ReceivedFiles(const RecvArguments& arguments, MemoryKind memory);

  [[nodiscard]] bool saves() const { return save_.has_value(); }
  [[nodiscard]] bool lacks_its_file() const { return save_ && !file_; }
  /// Creates the recording for the first stream, so that it exists even if no frame comes.
  void expect(const StreamInfo& stream);
  /// Appends the first `count` frames.
  void append(const Batch& taken, std::size_t count);
  void note(const RelayEvent::State& heard, std::size_t relay);
  /// Notes the frames that were lost after each relay's last batch.
  void end(const std::vector<RelayReport>& reports);

 private:
  struct Relay {
    /// The gaps before its last recorded frame.
    std::uint64_t gaps = 0;
    /// The connection whose stream the file was last found to hold.
    std::weak_ptr<ConnectionState> fitting;
    /// The stages' values that the file gives for its latest frames.
    std::optional<std::vector<StageInfo>> values;
    /// Whether the file has a change of them.
    bool has_changed = false;
  };

  Relay& relay_at(std::size_t index);
  void write_event(const StreamEvent& event, std::size_t relay);
  void follow_values(const StreamInfo& stream, std::size_t relay, std::uint64_t lost_before);
  void fit_file_to(RecordedStream stream, std::size_t relay);

  std::optional<SaveOptions> save_;
  MemoryKind memory_;
  std::vector<Relay> relays_;
  std::unique_ptr<Recording> file_;
  std::optional<MetadataFile> metadata_;
  bool has_events_ = false;  // Whether the file has any.
};

}  // namespace headrace::cli
