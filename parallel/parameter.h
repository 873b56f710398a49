#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace lockstep {

enum class Initial : uint8_t { normal, ones, zeros };

// The one record of a parameter. Files know it by this name and shape, however it lies in memory.
struct Parameter {
  std::string name;  // Hugging Face's
  std::vector<int64_t> shape;
  int64_t offset = 0;  // in its group's flat buffer
  bool decays = false;
  Initial initial = Initial::normal;

  int64_t size() const {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    return count;
  }
};

// Parameters that lie back to back in one flat buffer, and are sharded and gathered together.
struct ParameterGroup {
  std::string name;
  std::vector<Parameter> parameters;

  int64_t size() const {
    return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size();
  }
};

// A run of one parameter's elements that this rank holds. Initialisation, import, hashing and
// checkpoints see the state only as pieces, so none of them knows the layout.
struct Piece {
  const Parameter* parameter = nullptr;
  int64_t first = 0;  // in the whole parameter's row-major order
  Tensor values;      // fp32 [1, count], in either place
};

}  // namespace lockstep
