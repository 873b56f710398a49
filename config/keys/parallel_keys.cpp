#include "config/keys/sections.h"

namespace lockstep {
namespace {

constexpr int64_t kMostDegree = 1 << 20;

ValueKind<int64_t> shard_group() {
  return {[](const Setting& setting) {
            if (setting.is("all")) return kShardOverAll;
            if (setting.is("node")) return kShardOverNode;
            if (setting.value.text.find_first_of("0123456789") == std::string::npos) {
              setting.refuse_as_not("all, node or a number of ranks");
            }
            return whole_number(1, kMostDegree).read(setting);
          },
          [](const int64_t& ranks) {
            return ranks > 0 ? std::to_string(ranks)
                             : json_string(ranks == kShardOverAll ? "all" : "node");
          }};
}

}  // namespace

std::vector<Key> parallel_keys(ParallelOptions& parallel) {
  return {
      chosen_key("parallel.zero_stage", parallel.zero_stage, parallel.chooses_zero_stage,
                 whole_number(0, 3)),
      key("parallel.offload", parallel.offload, one_of<Offload>({"none", "optimizer", "all"})),
      key("parallel.shard_group", parallel.shard_group, shard_group()),
      key("parallel.tensor", parallel.tensor, whole_number(1, kMostDegree)),
      key("parallel.tensor_overlap", parallel.tensor_overlap, boolean()),
      key("parallel.pipeline", parallel.pipeline, whole_number(1, kMostDegree)),
      key("parallel.interleave", parallel.interleave, whole_number(1, kMostDegree)),
      key("parallel.expert", parallel.expert, whole_number(1, kMostDegree)),
      key("parallel.context", parallel.context, whole_number(1, kMostDegree)),
      key("parallel.gradient_compression", parallel.gradient_compression,
          one_of<Compression>({"none", "bf16", "int8"})),
      key("parallel.rank_norms", parallel.rank_norms, one_of<RankNorms>({"auto", "all", "none"})),
      key("parallel.timeout_seconds", parallel.timeout_seconds, number(kLeastTime, kMostTime)),
  };
}

}  // namespace lockstep
