#include "model/token_tables.h"

#include <algorithm>
#include <map>
#include <utility>

namespace lockstep {
namespace {

class ResizedTables final : public WeightSource {
 public:
  ResizedTables(std::unique_ptr<WeightSource> source, int64_t stored_rows)
      : source_(std::move(source)), stored_rows_(stored_rows) {}

  void read(const Parameter& parameter, int64_t first, std::span<float> values) override {
    if (!is_token_table(parameter)) return source_->read(parameter, first, values);
    const int64_t width = parameter.shape.back();
    const Parameter stored{parameter.name, {stored_rows_, width}};
    const int64_t old = std::clamp<int64_t>(stored.size() - first, 0, std::ssize(values));
    if (old > 0) source_->read(stored, first, values.first(old));
    if (old == std::ssize(values)) return;
    std::vector<float>& mean = means_[stored.name];
    if (mean.empty()) mean = mean_row(stored);
    for (int64_t i = old; i < std::ssize(values); ++i) values[i] = mean[(first + i) % width];
  }

 private:
  std::vector<float> mean_row(const Parameter& table) const {
    constexpr int64_t kRowsAtOnce = 256;
    const int64_t width = table.shape.back();
    std::vector<double> sums(width);
    source_->read_in_blocks(table, kRowsAtOnce * width, [&](int64_t /*first*/, auto values) {
      for (int64_t row = 0; row < std::ssize(values); row += width) {
        for (int64_t i = 0; i < width; ++i) sums[i] += values[row + i];
      }
    });
    std::vector<float> values(width);
    std::ranges::transform(sums, values.begin(), [&](double sum) {
      return static_cast<float>(sum / static_cast<double>(stored_rows_));
    });
    return values;
  }

  std::unique_ptr<WeightSource> source_;
  int64_t stored_rows_;
  std::map<std::string, std::vector<float>> means_;  // by table
};

}  // namespace

std::vector<Parameter> token_tables(const ModelShape& shape) {
  std::vector<Parameter> tables = {{kEmbeddingTable, {shape.vocab_size, shape.hidden_size}}};
  if (!shape.tie_word_embeddings) tables.push_back({kHeadTable, tables.front().shape});
  return tables;
}

// Trained rows must get clear of every other unlikely token within a short run, and a step moves a
// logit in proportion to the width. So narrow ones get a higher learning rate.
Parameter rows_of(const Parameter& table, const char* kind, int64_t count) {
  constexpr double kWidthAtPlainRate = 4096;
  constexpr double kMostFactor = 8;
  const int64_t width = table.shape.back();
  return {
      .name = table.name.substr(0, table.name.rfind('.')) + kind,
      .shape = {count, width},
      .decays = true,
      .lr_factor = std::clamp(kWidthAtPlainRate / static_cast<double>(width), 1.0, kMostFactor)};
}

void replace_rows(std::span<const int64_t> ids, std::span<const float> rows, int64_t width,
                  int64_t first, std::span<float> values) {
  for (int64_t index = 0; index < std::ssize(ids); ++index) {
    const int64_t start = ids[index] * width;
    const int64_t end = std::min(start + width, first + std::ssize(values));
    for (int64_t place = std::max(start, first); place < end; ++place) {
      values[place - first] = rows[index * width + place - start];
    }
  }
}

std::unique_ptr<WeightSource> with_any_vocabulary(std::unique_ptr<WeightSource> source,
                                                  int64_t stored_rows) {
  return std::make_unique<ResizedTables>(std::move(source), stored_rows);
}

}  // namespace lockstep
