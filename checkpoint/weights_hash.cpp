#include "checkpoint/weights_hash.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "core/random.h"
#include "model/parameters.h"

namespace lockstep {
namespace {

constexpr int64_t kHashedAtOnce = int64_t{1} << 20;

}  // namespace

void WeightsHash::add(const Parameter& parameter, int64_t first, std::span<const float> values) {
  const uint64_t key = named_key(0, parameter.name);
  for_each_run(parameter, first, std::ssize(values), [&](const ElementRun& run) {
    for (int64_t i = 0; i < run.count; ++i) {
      const auto bits = std::bit_cast<uint32_t>(values[run.done + i]);
      sum_ += mix64(random_bits(key, run.whole_first + i) ^ bits);
    }
  });
}

std::string WeightsHash::text() const { return fmt::format("{:016x}", sum_); }

std::string WeightsHash::text_over(World& world) const {
  WeightsHash all;
  for (const std::string& part : world.all_gather(std::to_string(sum_))) {
    all.sum_ += std::stoull(part);
  }
  return all.text();
}

std::string weights_hash(std::span<const ParameterShard> shards, Device& device, World& world) {
  WeightsHash hash;
  std::vector<float> values;
  for (const ParameterShard& shard : shards) {
    for (int64_t done = 0; done < shard.values.size(); done += kHashedAtOnce) {
      values.resize(std::min(kHashedAtOnce, shard.values.size() - done));
      download_now(device, shard.values.flat_range(done, std::ssize(values)), values.data());
      hash.add(*shard.parameter, shard.first + done, values);
      world.heartbeat();
    }
  }
  return hash.text_over(world);
}

std::string weights_hash(const ModelShape& shape, WeightSource& weights) {
  WeightsHash hash;
  for (const Parameter& parameter : all_parameters(shape)) {
    weights.read_in_blocks(parameter, kHashedAtOnce,
                           [&](int64_t first, auto values) { hash.add(parameter, first, values); });
  }
  return hash.text();
}

}  // namespace lockstep
