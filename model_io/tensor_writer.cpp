#include "model_io/tensor_writer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "core/half.h"
#include "model_io/bitsandbytes.h"
#include "model_io/config_json.h"
#include "model_io/safetensors.h"

namespace lockstep {
namespace {

constexpr int64_t kWrittenAtOnce = 1 << 18;

void append_values(File& file, const FileTensor& tensor, std::span<const float> values,
                   DType dtype) {
  constexpr float kRoundsToInfinity = 65520;
  for (const float value : dtype == DType::fp16 ? values : values.first(0)) {
    if (!std::isfinite(value) || std::fabs(value) < kRoundsToInfinity) continue;
    refuse("{} holds {}, which is too large for fp16; export it as bf16 or fp32",
           tensor.stored.name, value);
  }
  std::vector<std::byte> stored;
  while (!values.empty()) {
    const auto some = values.first(std::min(kWrittenAtOnce, std::ssize(values)));
    stored.resize(some.size() * size_of(dtype));
    encode(some, dtype, stored.data());
    file.write(stored);
    values = values.subspan(some.size());
  }
}

std::vector<float> transposed_values(const FileTensor& tensor, WeightSource& weights) {
  const int64_t inputs = tensor.stored.shape.front();
  const int64_t outputs = tensor.stored.shape.back();
  const int64_t rows_at_once = std::max<int64_t>(kWrittenAtOnce / inputs, 1);
  std::vector<float> all(tensor.stored.size());
  int64_t output = 0;
  for (const Parameter& part : tensor.parts) {
    weights.read_in_blocks(part, rows_at_once * inputs, [&](int64_t /*first*/, auto rows) {
      for (int64_t start = 0; start < std::ssize(rows); start += inputs, ++output) {
        for (int64_t i = 0; i < inputs; ++i) all[i * outputs + output] = rows[start + i];
      }
    });
  }
  return all;
}

void append_tensor(File& file, const FileTensor& tensor, WeightSource& weights, DType dtype) {
  if (tensor.parts.empty() || tensor.transposed) {
    append_values(file, tensor,
                  tensor.transposed ? transposed_values(tensor, weights)
                                    : std::vector<float>(tensor.stored.size()),
                  dtype);
    return;
  }
  for (const Parameter& part : tensor.parts) {
    weights.read_in_blocks(part, kWrittenAtOnce, [&](int64_t /*first*/, auto values) {
      append_values(file, tensor, values, dtype);
    });
  }
}

}  // namespace

void write_tensor_file(const std::filesystem::path& path, std::span<const FileTensor> tensors,
                       WeightSource& weights, DType dtype, const std::set<std::string>& in_nf4) {
  const auto is_nf4 = [&](const FileTensor& tensor) {
    return !tensor.parts.empty() && in_nf4.contains(tensor.parts.front().name);
  };
  // Those with fp32 values go first, so that all are aligned.
  std::vector<FileTensor> ordered(tensors.begin(), tensors.end());
  std::stable_partition(ordered.begin(), ordered.end(), [&](const FileTensor& tensor) {
    return tensor.always_fp32 || is_nf4(tensor);
  });
  std::vector<Parameter> stored;
  std::vector<DType> dtypes;
  for (const FileTensor& tensor : ordered) {
    if (is_nf4(tensor)) {
      list_nf4_tensors(tensor, stored, dtypes, torch_name(dtype));
    } else {
      stored.push_back(tensor.stored);
      dtypes.push_back(tensor.type_in(dtype));
    }
  }
  File file = File::create(path);
  file.write(safetensors_header(stored, dtypes));
  for (const FileTensor& tensor : ordered) {
    if (is_nf4(tensor)) {
      append_nf4_tensors(file, tensor, weights, torch_name(dtype));
    } else {
      append_tensor(file, tensor, weights, tensor.type_in(dtype));
    }
  }
  file.sync();
}

}  // namespace lockstep
