#include "monitor/expert_load.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "core/integers.h"

namespace lockstep {

JsonFields expert_load_fields(const ExpertLoad& load, int64_t step, int64_t last_step) {
  constexpr int64_t kLoadsPerStep = 256;
  if (load.empty()) return {};
  double largest = 0;
  double entropy = 0;
  int64_t dead = 0;
  for (const RouterLoad& router : load) {
    const double mean = std::accumulate(router.tokens.begin(), router.tokens.end(), 0.0) /
                        static_cast<double>(router.tokens.size());
    largest = std::max(largest, static_cast<double>(std::ranges::max(router.tokens)) / mean);
    entropy += router.entropy / static_cast<double>(load.size());
    dead += std::ranges::count(router.tokens, 0);
  }
  JsonFields fields = {
      {"max_expert_load", largest}, {"dead_experts", dead}, {"router_entropy", entropy}};
  const int64_t interval = ceil_div(std::ssize(load) * std::ssize(load[0].tokens), kLoadsPerStep);
  if (step % interval != 0 && step != last_step) return fields;
  JsonFields table;
  for (const RouterLoad& router : load) {
    table.emplace_back(std::to_string(router.layer), json_array(router.tokens));
  }
  fields.emplace_back("expert_load", json_object(table));
  fields.emplace_back("router_entropy_by_layer", json_array(load, &RouterLoad::entropy));
  return fields;
}

}  // namespace lockstep
