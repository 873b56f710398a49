#include "model/weight_source.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/random.h"

namespace lockstep {

void WeightSource::read_in_blocks(const Parameter& parameter, int64_t block,
                                  const std::function<void(int64_t, std::span<const float>)>& use) {
  std::vector<float> values;
  for (int64_t first = 0; first < parameter.size(); first += block) {
    values.resize(std::min(block, parameter.size() - first));
    read(parameter, first, values);
    use(first, values);
  }
}

void InitialWeights::read(const Parameter& parameter, int64_t first, std::span<float> values) {
  if (parameter.initial == Initial::normal || parameter.initial == Initial::fan_in) {
    // The latter is the variance that PEFT gives an adapter's A.
    const double deviation = parameter.initial == Initial::fan_in
                                 ? 1 / std::sqrt(3 * static_cast<double>(parameter.shape.back()))
                                 : deviation_;
    fill_normal(named_key(seed_, parameter.name), first, static_cast<float>(deviation), values);
  } else {
    std::ranges::fill(values, parameter.initial == Initial::ones ? 1.0F : 0.0F);
  }
}

void read_slice(WeightSource& source, const Parameter& parameter, int64_t first,
                std::span<float> values) {
  // A slice of columns is a run a row, and many small reads cost more than the columns between
  // them.
  constexpr int64_t kCoverElements = int64_t{1} << 22;
  std::vector<ElementRun> runs;
  std::vector<float> cover;
  const auto read_runs = [&] {
    const int64_t begin = runs.front().whole_first;
    if (runs.size() == 1) {
      source.read(parameter, begin, values.subspan(runs.front().done, runs.front().count));
    } else {
      cover.resize(runs.back().whole_first + runs.back().count - begin);
      source.read(parameter, begin, cover);
      for (const auto& [whole_first, done, count] : runs) {
        std::copy_n(&cover[whole_first - begin], count, &values[done]);
      }
    }
    runs.clear();
  };
  for_each_run(parameter, first, std::ssize(values), [&](const ElementRun& run) {
    if (!runs.empty() && run.whole_first - runs.front().whole_first > kCoverElements) read_runs();
    runs.push_back(run);
  });
  if (!runs.empty()) read_runs();
}

void fill_shards(WeightSource& source, std::span<const ParameterShard> shards, Device& device) {
  constexpr int64_t kBufferElements = int64_t{1} << 20;
  std::vector<float> buffer;
  for (const ParameterShard& shard : shards) {
    for (int64_t done = 0; done < shard.values.size(); done += kBufferElements) {
      buffer.resize(std::min(kBufferElements, shard.values.size() - done));
      read_slice(source, *shard.parameter, shard.first + done, buffer);
      upload_now(device, buffer.data(), shard.values.flat_range(done, std::ssize(buffer)));
    }
  }
}

}  // namespace lockstep
