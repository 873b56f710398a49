#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model_io/adapter_config.h"
#include "model_io/file_tensors.h"
#include "model_io/stored_values.h"

namespace lockstep {

// What an adapter does to one tensor of its base, in the order in which it is done.
struct TensorChange {
  std::optional<StoredValues> whole;  // takes the tensor's place
  bool is_own_copy = false;           // which a tied partner then does not share
  std::optional<StoredValues> down;   // A
  std::optional<StoredValues> up;     // B
  bool by_token = false;              // an embedding's factors, whose product is transposed
  double scale = 1;
  std::optional<StoredValues> magnitudes;  // DoRA's, of the rows
  std::optional<StoredValues> rows;        // take the place of those of `ids`
  std::vector<int64_t> ids;
};

// The tensors of a PEFT folder, sorted by what they change. Each must fit the config and the base.
class AdapterFile {
 public:
  AdapterFile(const std::filesystem::path& folder, const ModelShape& base);
  AdapterFile(const AdapterFile&) = delete;
  AdapterFile& operator=(const AdapterFile&) = delete;

  // Of the merged model, whose vocabulary may differ from the base's, and whose head may be untied.
  const ModelShape& shape() const { return shape_; }
  // For a tensor of model_file_tensors(shape()).
  const TensorChange& change_of(const FileTensor& tensor) const {
    return changes_.at(tensor.stored.name);
  }

 private:
  std::optional<StoredValues> take(const std::string& name);
  TensorChange take_change(const std::string& name, bool is_embedding);
  void take_factors(const std::string& module, TensorChange& change);
  void settle_tie(TensorChange& embedding, TensorChange& head);
  void check(const FileTensor& tensor) const;

  AdapterConfig config_;
  File file_;
  ModelShape shape_;
  std::map<std::string, StoredTensor> left_;  // not yet taken
  std::map<std::string, TensorChange> changes_;
};

}  // namespace lockstep
