#include "model/layers/model.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/integers.h"
#include "model/family.h"
#include "model/quantization.h"

namespace lockstep::nn {

Scope Scope::operator/(std::string_view child) const {
  return {*model_, layer_, (name_.empty() ? name_ : name_ + '.') + std::string(child)};
}

const ModelShape& Scope::shape() const { return model_->options().shape; }

Model::Model(const ModelOptions& options, TensorPart tensor, ExpertPart experts)
    : options_(options),
      tensor_(tensor),
      experts_(experts),
      file_names_(options.shape),
      saved_(options.shape, options.lora.modules_to_save) {
  family_of(options.shape).build(*this);
  lay_out();
}

void Model::add_unit(Unit unit, std::optional<int64_t> layer, const Make& make) {
  const Scope root(*this, layer, layer ? unit.name : "");
  units_.push_back(std::move(unit));
  layers_.push_back(layer);
  modules_.push_back(make(root));
}

int64_t Model::mlp_granule(int64_t size) const {
  const bool in_blocks = size % kNf4BlockSize == 0 && size / kNf4BlockSize >= tensor_.size;
  return holds_nf4(options_) && in_blocks ? kNf4BlockSize : 1;
}

bool Model::trains_whole(const std::string& parameter) const {
  return !options_.lora || saved_.has(parameter);
}

Handle Model::declare(Declaration declaration) {
  const Parameter& first = declaration.parts.at(0);
  const bool copied = options_.lora && saved_.has(first.name);
  for (const Parameter& part : declaration.parts) {
    if (!options_.lora || saved_.has(part.name) == copied) continue;
    refuse("has only one of {} and {}, which are computed as one matrix; name both or neither",
           last_name(file_names_.module_of(first.name)),
           last_name(file_names_.module_of(part.name)));
  }
  const Weight* copy = copied ? add_entry(declaration, true) : nullptr;
  const Weight* original = add_entry(std::move(declaration), false);
  return {copied ? copy : original, original};
}

Handle Model::declare_adapter(Declaration declaration) {
  for (Parameter& part : declaration.parts) part.adapter = true;
  // The rows that training began with belong to the frozen model.
  const bool trained = declaration.kind != Kind::saved_rows;
  const Weight* weight = add_entry(std::move(declaration), trained);
  return trained ? Handle{weight, nullptr} : Handle{nullptr, weight};
}

const Weight* Model::add_entry(Declaration declaration, bool of_lora) {
  for (Parameter& part : declaration.parts) {
    part.decays = part.shape.size() == 2;
    if (part.decays && layers_.back()) part.matrix = file_names_.of(part.name);
  }
  entries_.push_back({std::move(declaration), of_lora, {units_.size() - 1}});
  return &entries_.back().weight;
}

void Model::share(const Handle& handle) {
  for (Entry& entry : entries_) {
    if (&entry.weight == handle.weight || &entry.weight == handle.without_adapters) {
      entry.readers.push_back(units_.size() - 1);
    }
  }
}

const RotaryEmbedding& Model::rotary_embedding(const RopeSettings& settings) {
  const auto found = std::ranges::find(rotary_embeddings_, settings, &RotaryEmbedding::settings);
  return found != rotary_embeddings_.end() ? *found : rotary_embeddings_.emplace_back(settings);
}

void Model::lay_out() {
  std::map<std::tuple<bool, Storage, bool, size_t>, std::vector<Entry*>> by_flat;
  for (Entry& entry : entries_) {
    const bool quantized = holds_nf4(options_) && entry.declaration.quantizable && !entry.of_lora;
    by_flat[{entry.of_lora, entry.declaration.storage, quantized, entry.readers.front()}].push_back(
        &entry);
  }
  for (auto& [key, entries] : by_flat) {
    const auto [of_lora, storage, quantized, owner] = key;
    FlatParameter flat{.name = units_[owner].name,
                       .frozen = options_.frozen || (options_.lora && !of_lora),
                       .expert = storage == Storage::experts,
                       .buffer = storage == Storage::buffer,
                       .quantized = quantized};
    if (storage != Storage::dense) flat.name += flat.expert ? ".experts" : ".buffers";
    if (quantized) flat.name += ".nf4";
    if (of_lora) flat.name += ".lora";
    std::ranges::stable_sort(entries, {}, [](const Entry* one) { return one->declaration.kind; });
    for (Entry* entry : entries) {
      entry->flat = flats_.size();
      append(*entry, flat);
    }
    units_[owner].flats.push_back(flats_.size());
    flats_.push_back(std::move(flat));
  }
  for (const Entry& entry : entries_) {
    for (const size_t reader : entry.readers) {
      FlatIndices& read = units_[reader].flats;
      if (std::ranges::count(read, entry.flat) == 0) read.push_back(entry.flat);
    }
  }
}

void Model::append(Entry& entry, FlatParameter& flat) const {
  std::vector<Parameter> parts = std::exchange(entry.declaration.parts, {});
  const int64_t experts = entry.declaration.experts;
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    const bool begins_expert = experts > 0 && i % (std::ssize(parts) / experts) == 0;
    parts[i].offset = round_up(flat.size(), begins_expert ? kExpertAlignment : 1);
    if (i == 0) entry.offset = parts[i].offset;
    flat.parameters.push_back(std::move(parts[i]));
  }
  const int64_t size = flat.size() - entry.offset;
  const std::vector<int64_t> held = flat.parameters.back().held_shape();
  entry.cols = held.size() == 1 || experts > 0 ? size : held.back();
  entry.rows = size / entry.cols;
}

std::vector<RouterSite> Model::routers() const {
  std::vector<RouterSite> sites;
  for (const auto& [layer, bias] : routers_) {
    sites.push_back({layer});
    for (const Entry& entry : entries_) {
      if (&entry.weight == bias.weight) sites.back().bias_flat = entry.flat;
    }
  }
  return sites;
}

void Model::bind(std::span<WeightBuffer* const> buffers, int64_t longest, Backend& backend) {
  require(buffers.size() == flats_.size(), "{} buffers for {} flat parameters", buffers.size(),
          flats_.size());
  for (Entry& entry : entries_) {
    entry.weight = Weight(*buffers[entry.flat], entry.offset, entry.rows, entry.cols);
  }
  for (RotaryEmbedding& rotary : rotary_embeddings_) rotary.make_table(longest, backend);
}

}  // namespace lockstep::nn
