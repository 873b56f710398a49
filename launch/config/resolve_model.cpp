#include "launch/config/resolve_model.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/integers.h"
#include "data/tokenizer.h"
#include "model/hub/model_folder.h"
#include "model/hub/shape_fields.h"
#include "train/checkpoint/stored_model.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultPositions = 2048;
constexpr int64_t kIntermediateStep = 64;

// What a run takes over from the model that it starts from.
struct Inheritance {
  fs::path from;
  ModelShape shape;
  std::string tokenizer;
};

bool is_there(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent);
}

bool has_begun(const RunOptions& run) {
  return is_there(run.dir / kRunConfig) || is_there(run.dir / "checkpoints");
}

std::string key_of(std::string_view field) { return "model." + std::string(field); }

std::string tokenizer_of(const fs::path& model) {
  const std::optional<fs::path> origin = stored_model_origin(model);
  if (!origin) return "bytes";
  if (!is_there(*origin)) return *origin / "tokenizer.json";
  // The older forms too, so that their model is never silently fed bytes.
  for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json"}) {
    if (is_there(*origin / name)) return *origin / name;
  }
  return "bytes";
}

std::optional<Inheritance> find_inheritance(const Config& config, const UserSettings& settings) {
  const auto& start = config.run.fork_from ? config.run.fork_from : config.model.init_from;
  if (!start) return std::nullopt;
  try {
    return Inheritance{*start, stored_model_shape(*start), tokenizer_of(*start)};
  } catch (const InputError& error) {
    // A folder that is still a model is judged as one, since its weights may yet be read.
    if (!has_begun(config.run) || is_model_folder(*start)) {
      settings.refuse_key(config.run.fork_from ? "run.fork_from" : "model.init_from",
                          fmt::format("cannot be used: {}", error.what()));
    }
  }
  // A run outlives the model that it started from, and knows what it took over.
  const fs::path record = config.run.dir / kRunConfig;
  if (!is_there(record)) return std::nullopt;
  const Config earlier = UserSettings(record, {}).to_config();
  return Inheritance{record, earlier.model.shape, earlier.data.tokenizer};
}

void inherit_shape(ModelShape& shape, const Inheritance& inheritance,
                   const UserSettings& settings) {
  for (const ShapeField& field : shape_fields()) {
    const Setting* setting = settings.given(key_of(field.name));
    const auto inherit = [&](auto member) {
      const auto inherited = inheritance.shape.*member;
      if (setting == nullptr) {
        shape.*member = inherited;
      } else if (field.shapes_tensors && shape.*member != inherited) {
        setting->refuse_because(fmt::format("is {}, but the model of {} has {}; leave the key out",
                                            shape.*member, inheritance.from.string(), inherited));
      }
    };
    std::visit(inherit, field.member);
  }
}

void default_shape(Config& config, const UserSettings& settings) {
  for (const char* key :
       {"model.hidden_size", "model.num_hidden_layers", "model.num_attention_heads"}) {
    if (settings.given(key) == nullptr)
      settings.refuse_key(key, "is required without model.init_from");
  }
  ModelShape& shape = config.model.shape;
  derive_heads(shape);
  if (shape.intermediate_size == 0) {
    // Three matrices with as many weights as the two of a plain MLP four times as wide.
    shape.intermediate_size = round_up(ceil_div(8 * shape.hidden_size, 3), kIntermediateStep);
  }
  if (shape.max_position_embeddings == 0) {
    shape.max_position_embeddings = std::max(kDefaultPositions, config.data.seq_len);
  }
  if (shape.vocab_size != 0) return;
  const std::optional<Vocabulary> vocabulary = tokenizer_vocabulary(config.data);
  if (!vocabulary) {
    settings.refuse_key("data.tokenizer",
                        "names a tokenizer file, which is not supported in this "
                        "version; use bytes, or input_ids and model.vocab_size");
  }
  shape.vocab_size = vocabulary->size;
}

void resolve_tokenizer(Config& config, const std::optional<Inheritance>& inheritance,
                       const UserSettings& settings) {
  std::string& tokenizer = config.data.tokenizer;
  if (tokenizer.empty()) {
    tokenizer = inheritance ? inheritance->tokenizer : "bytes";
  } else if (tokenizer != "bytes" && !is_there(tokenizer) && !has_begun(config.run) &&
             !config.run.fork_from) {
    settings.refuse_key(
        "data.tokenizer",
        fmt::format("is neither auto, bytes nor a file: there is no {}", tokenizer));
  }
}

}  // namespace

void resolve_model(Config& config, const UserSettings& settings) {
  const std::optional<Inheritance> inheritance = find_inheritance(config, settings);
  resolve_tokenizer(config, inheritance, settings);
  ModelShape& shape = config.model.shape;
  if (inheritance) {
    inherit_shape(shape, *inheritance, settings);
  } else {
    default_shape(config, settings);
  }
  // Longer rows are one of the reasons to fork.
  if (config.run.fork_from && settings.given("model.max_position_embeddings") == nullptr) {
    shape.max_position_embeddings = std::max(shape.max_position_embeddings, config.data.seq_len);
  }
  if (const auto fault = find_fault(shape))
    settings.refuse_key(key_of(fault->field), fault->problem);
}

}  // namespace lockstep
