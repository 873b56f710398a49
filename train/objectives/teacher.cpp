#include "train/objectives/teacher.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "data/tokenizer.h"
#include "model/parameters.h"
#include "model/token_tables.h"

namespace lockstep {
namespace {

constexpr int64_t kFingerprintValues = 4096;

// Either side may lack a tokenizer, and then only the sizes can be compared. Ids that one side does
// not spell are added tokens or padding.
void require_same_tokens(const Config& config) {
  const std::optional<std::filesystem::path> origin = stored_model_origin(*config.distill.teacher);
  if (!origin) return;
  const std::optional<Tokenizer> theirs =
      readable_tokenizer({.tokenizer = *origin / "tokenizer.json"});
  const std::optional<Tokenizer> ours = readable_tokenizer(config.data);
  if (!theirs || !ours) return;
  // `bytes` is also what a run on ready-made ids is left with.
  if (config.data.tokenizer == "bytes" &&
      ours->vocabulary().size != config.model.shape.vocab_size) {
    return;
  }
  for (int32_t id = 0; id < std::min(ours->vocabulary().size, theirs->vocabulary().size); ++id) {
    // Chat versions of a model give its reserved tokens new names.
    if (ours->is_special(id) && theirs->is_special(id)) continue;
    const std::optional<std::string> our_token = ours->spelling(id);
    const std::optional<std::string> their_token = theirs->spelling(id);
    if (!our_token || !their_token || our_token == their_token) continue;
    refuse(
        "distill.teacher has another vocabulary than data.tokenizer: id {} is \"{}\" in {} and "
        "\"{}\" in {}",
        id, *their_token, config.distill.teacher->string(), *our_token, config.data.tokenizer);
  }
}

}  // namespace

const ModelShape& teacher_shape(const Config& config) {
  if (!config.distill.teacher_shape) {
    refuse("distill.teacher: there is no model at {} any more; name the place that it has moved to",
           config.distill.teacher->string());
  }
  return *config.distill.teacher_shape;
}

StoredModel open_teacher(const Config& config, const Notify& notify) {
  const ModelShape& shape = teacher_shape(config);
  StoredModel teacher = open_model(*config.distill.teacher, notify);
  const int64_t stored_rows = std::exchange(teacher.shape.vocab_size, shape.vocab_size);
  teacher.weights = with_any_vocabulary(std::move(teacher.weights), stored_rows);
  if (teacher.shape != shape) {
    refuse("distill.teacher: {} changed while it was being read", teacher.folder.string());
  }
  require_same_tokens(config);
  return teacher;
}

std::string teacher_fingerprint(const StoredModel& teacher) {
  uint64_t hash = 0;
  std::vector<float> values;
  for (const Parameter& parameter : all_parameters(teacher.shape)) {
    values.resize(std::min(parameter.size(), kFingerprintValues));
    teacher.weights->read(parameter, 0, values);
    uint64_t part = named_key(parameter.size(), parameter.name);
    for (const float value : values) part = mix64(part ^ std::bit_cast<uint32_t>(value));
    hash += part;
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep
