#include "model/hub/model_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "core/half.h"
#include "model/hub/config_json.h"
#include "model/hub/safetensors.h"
#include "model/parameters.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

// Also true of a link that leads nowhere, which then fails to open under its own name.
bool is_present(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

[[noreturn]] void refuse_without_weights(const fs::path& folder) {
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!is_present(folder / pickle)) continue;
    refuse(
        "{} has its weights only as PyTorch pickles ({}); load the model in transformers and "
        "write it again with save_pretrained, which gives safetensors",
        folder.string(), pickle);
  }
  refuse("{} has no weights: neither {} nor {}", folder.string(), kSingleWeightsFile,
         kWeightsIndex);
}

class FolderWeights final : public WeightSource {
 public:
  explicit FolderWeights(fs::path folder) : folder_(std::move(folder)) {
    const ModelShape shape = read_model_shape(folder_);
    if (is_present(folder_ / kSingleWeightsFile)) {
      add_file(kSingleWeightsFile);
    } else if (is_present(folder_ / kWeightsIndex)) {
      add_shards(read_weights_index(folder_ / kWeightsIndex));
    } else {
      refuse_without_weights(folder_);
    }
    if (shape.tie_word_embeddings) tie_head();
    check_against(shape);
  }

  void read(const Parameter& parameter, int64_t first, std::span<float> values) override {
    require(first >= 0 && first + std::ssize(values) <= parameter.size(),
            "{} has no elements {} to {}", parameter.name, first, first + std::ssize(values));
    read_range(find(parameter), first, values);
    if (tied_copy_ && parameter.name == kEmbedding) check_tied_copy(first, values);
  }

 private:
  struct Entry {
    const File* file;
    StoredTensor tensor;
  };

  void add_file(std::string_view name) {
    const File& file = files_.emplace(name, File::open(folder_ / name)).first->second;
    for (const auto& [tensor_name, tensor] : read_safetensors_header(file).tensors) {
      // Old versions of transformers saved this table, which follows from rope_theta.
      if (tensor_name.ends_with("rotary_emb.inv_freq")) continue;
      const auto [entry, is_new] = entries_.emplace(tensor_name, Entry{&file, tensor});
      if (is_new) continue;
      refuse("{} is in both {} and {}", tensor_name, entry->second.file->path().string(), name);
    }
  }

  void add_shards(const WeightMap& weight_map) {
    for (const auto& [tensor, shard] : weight_map) {
      if (!files_.contains(shard)) add_file(shard);
    }
  }

  // Some tools save a tied matrix under both names, and some under the head's alone.
  void tie_head() {
    auto head = entries_.extract(kHead);
    if (head.empty()) return;
    const auto [embedding, head_alone] = entries_.emplace(kEmbedding, head.mapped());
    if (head_alone) return;
    if (head.mapped().tensor.shape != embedding->second.tensor.shape) refuse_untied();
    tied_copy_ = head.mapped();
  }

  // Range by range, so that each rank still reads only its own part.
  void check_tied_copy(int64_t first, std::span<const float> embedding) const {
    std::vector<float> head(embedding.size());
    read_range(*tied_copy_, first, head);
    if (!std::ranges::equal(std::as_bytes(std::span(head)), std::as_bytes(embedding))) {
      refuse_untied();
    }
  }

  [[noreturn]] void refuse_untied() const {
    refuse(
        "{}: tie_word_embeddings is true, but {} differs from {}; set it to false in {} to use "
        "both",
        folder_.string(), kHead, kEmbedding, kConfigJson);
  }

  void check_against(const ModelShape& shape) const {
    std::set<std::string> expected;
    for (const ParameterGroup& group : parameter_groups(shape)) {
      for (const Parameter& parameter : group.parameters) {
        find(parameter);
        expected.insert(parameter.name);
      }
    }
    for (const auto& [name, entry] : entries_) {
      if (expected.contains(name)) continue;
      refuse("{} holds the tensor {}, which the model of {} does not have ({} such in all)",
             entry.file->path().string(), name, kConfigJson, entries_.size() - expected.size());
    }
  }

  const Entry& find(const Parameter& parameter) const {
    const auto found = entries_.find(parameter.name);
    if (found == entries_.end()) {
      refuse("{} lacks the tensor {}{}", folder_.string(), parameter.name,
             parameter.name == kHead ? "; if the head is tied, set tie_word_embeddings" : "");
    }
    const Entry& entry = found->second;
    if (entry.tensor.shape != parameter.shape) {
      refuse("{}: {} has the shape [{}], but the model needs [{}]", entry.file->path().string(),
             parameter.name, fmt::join(entry.tensor.shape, ", "), fmt::join(parameter.shape, ", "));
    }
    return entry;
  }

  static void read_range(const Entry& entry, int64_t first, std::span<float> values) {
    const int64_t width = size_of(entry.tensor.dtype);
    std::vector<std::byte> stored(values.size() * width);
    entry.file->read_exactly(entry.tensor.start + first * width, stored);
    decode(stored.data(), entry.tensor.dtype, values);
  }

  fs::path folder_;
  std::map<std::string, File> files_;
  std::map<std::string, Entry> entries_;
  std::optional<Entry> tied_copy_;
};

}  // namespace

bool is_model_folder(const fs::path& folder) { return is_present(folder / kConfigJson); }

ModelShape read_model_shape(const fs::path& folder) {
  return read_config_json(folder / kConfigJson);
}

std::unique_ptr<WeightSource> open_model_weights(const fs::path& folder) {
  return std::make_unique<FolderWeights>(folder);
}

}  // namespace lockstep
