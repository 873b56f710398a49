#include "model_io/adapter_folder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "core/integers.h"
#include "model/config/shape_fields.h"
#include "model/merged_weights.h"
#include "model/token_tables.h"
#include "model_io/adapter_file.h"
#include "model_io/model_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::vector<float> all_values(const std::optional<StoredValues>& stored, bool transposed = false) {
  if (!stored) return {};
  std::vector<float> values(Parameter{.shape = stored->tensor.shape}.size());
  stored->read(0, values, transposed);
  return values;
}

void set_length(std::span<float> row, float length) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  const auto factor = static_cast<float>(length / std::sqrt(squares));
  for (float& value : row) value *= factor;
}

class AdaptedWeights final : public WeightSource {
 public:
  AdaptedWeights(const fs::path& folder, const ModelShape& base_shape,
                 std::unique_ptr<WeightSource> base)
      : adapter_(folder, base_shape),
        base_(with_any_vocabulary(std::move(base), base_shape.vocab_size)),
        base_is_tied_(base_shape.tie_word_embeddings) {
    for (const FileTensor& tensor : model_file_tensors(adapter_.shape())) {
      int64_t first = 0;
      for (const Parameter& part : tensor.parts) {
        places_[part.name] = {&adapter_.change_of(tensor), part.shape, first, tensor.transposed};
        first += part.size();
      }
    }
  }

  void read(const Parameter& parameter, int64_t first, std::span<float> values) override {
    const auto found = places_.find(parameter.name);
    if (found == places_.end() || found->second.shape != parameter.shape) {
      refuse("the adapted model has no tensor {} of that shape", parameter.name);
    }
    const Location& place = found->second;
    load(*place.change);
    if (magnitudes_.empty()) return read_changed(parameter, place, first, values);

    // DoRA scales each row by its length, so rows are read whole.
    const int64_t width = parameter.shape.back();
    const int64_t start = first / width * width;
    std::vector<float> rows(round_up(first + std::ssize(values), width) - start);
    read_changed(parameter, place, start, rows);
    for (int64_t row = 0; row < std::ssize(rows); row += width) {
      set_length(std::span(rows).subspan(row, width),
                 magnitudes_[(place.first + start + row) / width]);
    }
    std::copy_n(rows.begin() + (first - start), values.size(), values.begin());
  }

 private:
  // Of a parameter: its first element's place in the file's tensor, once that is not transposed.
  struct Location {
    const TensorChange* change = nullptr;
    std::vector<int64_t> shape;
    int64_t first = 0;
    bool transposed = false;
  };

  void load(const TensorChange& change) {
    if (loaded_ == &change) return;
    loaded_ = nullptr;
    factors_ = {change.down ? change.down->tensor.shape.front() : 0,
                all_values(change.by_token ? change.up : change.down, change.by_token),
                all_values(change.by_token ? change.down : change.up, change.by_token)};
    magnitudes_ = all_values(change.magnitudes);
    rows_ = all_values(change.rows);
    loaded_ = &change;
  }

  void read_changed(const Parameter& parameter, const Location& place, int64_t first,
                    std::span<float> values) {
    const TensorChange& change = *place.change;
    if (!change.whole) {
      const bool from_embedding = base_is_tied_ && parameter.name == kHeadTable;
      base_->read({from_embedding ? kEmbeddingTable : parameter.name, parameter.shape}, first,
                  values);
    } else {
      change.whole->read(place.first + first, values, place.transposed);
    }
    if (change.down) factors_.add_to(values, place.first + first, static_cast<float>(change.scale));
    replace_rows(change.ids, rows_, parameter.shape.back(), first, values);
  }

  AdapterFile adapter_;
  std::unique_ptr<WeightSource> base_;
  bool base_is_tied_;
  std::map<std::string, Location> places_;
  const TensorChange* loaded_ = nullptr;  // whose values these are
  LowRank factors_;
  std::vector<float> magnitudes_;
  std::vector<float> rows_;
};

}  // namespace

bool is_adapter_folder(const fs::path& folder) { return entry_exists(folder / kAdapterConfig); }

ModelShape adapted_shape(const fs::path& folder, const ModelShape& base_shape) {
  ModelShape shape = AdapterFile(folder, base_shape).shape();
  if (const auto fault = find_fault(shape)) {
    refuse("under the adapter {}, {} {}", folder.string(), fault->field, fault->problem);
  }
  return shape;
}

std::unique_ptr<WeightSource> open_adapted_weights(const fs::path& folder,
                                                   const ModelShape& base_shape,
                                                   std::unique_ptr<WeightSource> base) {
  return std::make_unique<AdaptedWeights>(folder, base_shape, std::move(base));
}

}  // namespace lockstep
