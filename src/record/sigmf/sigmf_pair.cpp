// A .sigmf-data file, and the .sigmf-meta file beside it.
#include <cstdio>
#include <random>
#include <utility>

#include "core/fail.hpp"
#include "record/sigmf/container.hpp"
#include "record/sigmf/file_names.hpp"

namespace headrace::sigmf {
namespace {

class Pair final : public Container {
 public:
  Pair(int file, const std::filesystem::path& path, bool overwrite, const std::string& metadata)
      : file_(file),
        meta_path_(of_pair(path, kMetaExtension)),
        meta_(OutputFile::unnamed(meta_path_, overwrite)) {
    put(meta_.get(), 0, metadata);
    meta_.publish();
  }

  void append(Bytes samples, std::uint64_t step_bytes) override {
    meta_.check_linked();
    // A kill ends a write at a page, and readers refuse a file that ends within a sample.
    if (MetadataText::kPage % step_bytes != 0) resize(file_, size_ + samples.size());
    put(file_, size_, samples);
    size_ += samples.size();
  }

  void replace_metadata(const std::string& text) override {
    meta_.check_linked();
    OutputFile fresh =
        meta_.unnamed_sibling(fmt::format(".headrace-{:08x}.tmp", std::random_device()()));
    put(fresh.get(), 0, text);
    fresh.publish();
    if (std::rename(fresh.path().c_str(), meta_path_.c_str()) != 0) {
      const std::string cause = errno_text();
      unlink(fresh.path().c_str());
      fail("{}", cause);
    }
    meta_ = std::move(fresh);
  }

  void patch_metadata(const MetadataText::Patch& patch) override {
    put(meta_.get(), patch.offset, patch.text);
  }

  bool close(std::uint64_t sample_bytes, const std::string& metadata,
             const OutputFile* /*lines*/) override {
    resize(file_, sample_bytes);
    replace_metadata(metadata);
    return false;
  }

 private:
  int file_;
  std::filesystem::path meta_path_;
  OutputFile meta_;
  std::uint64_t size_ = 0;
};

}  // namespace

std::unique_ptr<Container> make_pair(int file, const std::filesystem::path& path, bool overwrite,
                                     const std::string& metadata) {
  return std::make_unique<Pair>(file, path, overwrite, metadata);
}

}  // namespace headrace::sigmf
