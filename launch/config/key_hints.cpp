#include "launch/config/key_hints.h"

#include <algorithm>
#include <utility>

#include "launch/config/nearest.h"

namespace lockstep {
namespace {

constexpr std::pair<std::string_view, std::string_view> kNamesElsewhere[] = {
    {"learning_rate", "optim.lr"},
    {"optimizer", "optim"},
    {"max_grad_norm", "optim.grad_clip"},
    {"batch_size", "train.global_batch"},
    {"gradient_accumulation_steps", "train.micro_batch"},
    {"gradient_checkpointing", "train.recompute"},
    {"dtype", "train.precision"},
    {"max_steps", "train.steps"},
    {"num_train_epochs", "train.epochs"},
    {"output_dir", "run.dir"},
    {"model_type", "model.family"},
    {"n_embd", "model.hidden_size"},
    {"n_layer", "model.num_hidden_layers"},
    {"num_layers", "model.num_hidden_layers"},
    {"n_head", "model.num_attention_heads"},
    {"num_heads", "model.num_attention_heads"},
};

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string likeliest_key(std::string_view unknown, std::span<const std::string> names) {
  const std::string_view typed = last_part(unknown);
  for (const auto& [elsewhere, here] : kNamesElsewhere) {
    if (typed == elsewhere) return std::string(here);
  }
  const auto unlikeliness = [&](std::string_view name) {
    const std::string_view meant = last_part(name);
    const bool shortened = typed.size() >= 3 && meant.find(typed) != std::string_view::npos;
    const bool lengthened = meant.size() >= 3 && typed.starts_with(meant);
    const int64_t typos = typing_distance(typed, meant);
    const bool same_section = unknown.substr(0, unknown.size() - typed.size()) ==
                              name.substr(0, name.size() - meant.size());
    // The wrong section weighs less than one wrong letter.
    return std::pair(2 * (shortened || lengthened ? std::min<int64_t>(typos, 2) : typos) +
                         (same_section ? 0 : 1),
                     typing_distance(unknown, name));
  };
  return *std::ranges::min_element(names, {}, unlikeliness);
}

}  // namespace lockstep
