#include "parallel/parameter.h"

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {

ExpertRange experts_of(int64_t experts, ExpertPart part) {
  const int64_t first = ceil_div(experts * part.rank, part.size);
  return {first, ceil_div(experts * (part.rank + 1), part.size) - first};
}

TensorSlice split_slice(int axis, int64_t extent, int64_t granule, TensorPart part) {
  if (part.size == 1) return {};
  const int64_t granules = extent / granule;
  require(
      granules > 0 && extent % granule == 0 && (granules >= part.size || part.size % granules == 0),
      "cannot split {} in steps of {} among {} ranks", extent, granule, part.size);
  if (granules < part.size) {
    const auto copies = narrow<int>(part.size / granules);
    return {axis, part.rank / copies * granule, granule, copies};
  }
  const int64_t first = ceil_div(granules * part.rank, part.size);
  const int64_t end = ceil_div(granules * (part.rank + 1), part.size);
  return {axis, first * granule, (end - first) * granule, 1};
}

}  // namespace lockstep
