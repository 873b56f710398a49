#include "core/random.h"

#include <cmath>
#include <numbers>

namespace lockstep {

void fill_normal(uint64_t key, int64_t first, float deviation, std::span<float> values) {
  const int64_t end = first + std::ssize(values);
  // Box-Muller makes elements 2i and 2i + 1 from one draw.
#pragma omp parallel for if (values.size() > 65536)
  for (int64_t pair = first / 2; pair < (end + 1) / 2; ++pair) {
    const uint64_t bits = random_bits(key, pair);
    const float above_zero = (static_cast<float>(bits >> 32) + 1) * 0x1p-32F;
    const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-24F;
    const float radius = deviation * std::sqrt(-2 * std::log(above_zero));
    const float angle = 2 * std::numbers::pi_v<float> * turn;
    const float even = radius * std::cos(angle);
    const float odd = radius * std::sin(angle);
    if (2 * pair >= first) values[2 * pair - first] = even;
    if (2 * pair + 1 < end) values[2 * pair + 1 - first] = odd;
  }
}

}  // namespace lockstep
