#include "checkpoint/kept_files.h"

#include <algorithm>

#include "checkpoint/catalog.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/weights_hash.h"
#include "core/file.h"
#include "core/half.h"
#include "core/integers.h"
#include "data/tokenizer/read_tokenizer.h"
#include "job/agreement.h"
#include "model/parameters.h"
#include "model/quantized_weights.h"
#include "model_io/model_writer.h"
#include "model_io/staged_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

fs::path kept_tokenizer_path(const fs::path& run_folder) {
  return run_folder / "kept" / kTokenizerFolder;
}

FileTexts files_in(const fs::path& folder) {
  FileTexts files;
  if (!fs::is_directory(folder)) return files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    files[entry.path().filename()] = read_file(entry.path(), kMostTokenizerFileBytes);
  }
  return files;
}

struct RankShare {
  Shard plan;
  std::vector<Parameter> parameters;  // of the plan's parts
};

// The narrowest that holds elements [first, end) exactly.
Encoding lossless_encoding(WeightSource& weights, const Parameter& parameter, int64_t first,
                           int64_t end) {
  constexpr int64_t kCheckedAtOnce = int64_t{1} << 20;
  std::vector<float> values;
  const auto holds_all = [&](DType dtype) {
    const auto is_exact = [dtype](float value) { return rounded_to(dtype, value) == value; };
    for (int64_t next = first; next < end; next += kCheckedAtOnce) {
      values.resize(std::min(kCheckedAtOnce, end - next));
      weights.read(parameter, next, values);
      if (!std::ranges::all_of(values, is_exact)) return false;
    }
    return true;
  };
  if (holds_all(DType::bf16)) return Encoding::bf16;
  return holds_all(DType::fp16) ? Encoding::fp16 : Encoding::fp32;
}

// An even cut of all parameters laid end to end, so that each rank reads few of them.
RankShare share_of(const ModelShape& shape, const World& world, QuantizedWeights* quantized) {
  const std::vector<Parameter> parameters = all_parameters(shape);
  int64_t total = 0;  // with buffers, unlike parameter_count()
  for (const Parameter& parameter : parameters) total += parameter.size();
  const int64_t size = ceil_div(total, world.size());
  const int64_t begin = size * world.rank();
  RankShare share{{.file = shard_name(world.rank())}};
  int64_t before = 0;
  for (const Parameter& parameter : parameters) {
    const bool in_blocks = quantized != nullptr && quantized->is_quantized(parameter);
    const auto cut = [&](int64_t place) {
      const int64_t within = std::clamp<int64_t>(place - before, 0, parameter.size());
      return in_blocks ? round_up(within, kNf4BlockSize) : within;
    };
    const int64_t first = cut(begin);
    const int64_t end = cut(begin + size);
    before += parameter.size();
    if (first >= end) continue;
    share.plan.parts.push_back({kMasters, parameter.name, parameter.shape, first, end - first});
    share.parameters.push_back(parameter);
    if (quantized == nullptr) continue;
    share.plan.parts.back().encoding =
        in_blocks ? Encoding::nf4 : lossless_encoding(*quantized, parameter, first, end);
  }
  return share;
}

}  // namespace

TokenFacts keep_tokenizer(const fs::path& run_folder, TokenFacts tokens) {
  const fs::path kept = kept_tokenizer_path(run_folder);
  // The other ranks may be reading it, so what is right already stays.
  if (tokens.files.empty() ? !tokens.origin : tokens.files == files_in(kept)) return tokens;
  make_folders(kept.parent_path());
  StagedFolder staged(kept);
  write_token_files(staged.path(), tokens);
  tokens.files = files_in(staged.path());
  staged.publish();
  return tokens;
}

std::optional<fs::path> kept_tokenizer_for(const fs::path& run_folder, const std::string& tokenizer,
                                           bool inherited) {
  fs::path kept = kept_tokenizer_path(run_folder) / "tokenizer.json";
  if (!path_exists(kept) || Catalog(run_folder).newest_first().empty()) return std::nullopt;
  if (tokenizer != "bytes" && !path_exists(tokenizer)) return kept;
  const bool changed = inherited && has_identity(run_folder) &&
                       read_identity(run_folder).tokenizer_hash != tokenizer_hash(tokenizer);
  return changed ? std::optional(std::move(kept)) : std::nullopt;
}

fs::path kept_model_path(const fs::path& run_folder) { return run_folder / "kept" / "start"; }

std::string keep_starting_model(const fs::path& run_folder, Manifest about, WeightSource& source,
                                bool in_nf4, World& world) {
  QuantizedWeights quantized(source, about.shape);
  WeightSource& weights = in_nf4 ? quantized : source;
  const fs::path kept = kept_model_path(run_folder);
  const fs::path partial = kept.parent_path() / ".partial-start";
  run_collectively(world, [&] {
    if (world.is_root()) remove_path(partial);
  });
  WeightsHash hash;
  std::string mine;
  run_collectively(world, [&] {
    const RankShare share = share_of(about.shape, world, in_nf4 ? &quantized : nullptr);
    std::vector<float> block;
    make_folders(partial);
    mine =
        shard_text(write_shard(partial, share.plan, [&](size_t part, int64_t start, int64_t count) {
          const int64_t first = share.plan.parts[part].first + start;
          block.resize(count);
          weights.read(share.parameters[part], first, block);
          hash.add(share.parameters[part], first, block);
          world.heartbeat();
          return std::span<const float>(block);
        }));
  });
  about.identity.start_hash = hash.text_over(world);
  for (const std::string& shard : world.all_gather(mine))
    about.shards.push_back(parse_shard(shard));
  run_collectively(world, [&] {
    if (!world.is_root()) return;
    replace_file(partial / kManifestName, manifest_text(about));
    remove_path(kept);
    rename_durably(partial, kept);
  });
  return about.identity.start_hash;
}

std::unique_ptr<CheckpointReader> open_kept_model(const fs::path& run_folder,
                                                  const std::string& hash,
                                                  const std::function<void()>& on_block) {
  try {
    auto reader = std::make_unique<CheckpointReader>(kept_model_path(run_folder), on_block);
    reader->verify_sizes();
    if (reader->manifest().identity.start_hash == hash) return reader;
    return nullptr;
  } catch (const DamagedCheckpoint&) {
    return nullptr;
  }
}

}  // namespace lockstep
