#include "config/nearest.h"

#include <algorithm>
#include <cctype>
#include <vector>

namespace lockstep {
namespace {

constexpr size_t kMostLetters = 100;

std::string folded(std::string_view word) {
  std::string letters(word.substr(0, kMostLetters));
  for (char& letter : letters) {
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  return letters;
}

}  // namespace

int64_t typing_distance(std::string_view typed, std::string_view meant) {
  const std::string a = folded(typed);
  const std::string b = folded(meant);
  // cost[i][j] is the distance between the first i letters of a and the first j of b.
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return static_cast<int64_t>(cost.back().back());
}

const std::string& nearest(std::string_view typed, std::span<const std::string> candidates) {
  return *std::ranges::min_element(
      candidates, {}, [&](const std::string& name) { return typing_distance(typed, name); });
}

}  // namespace lockstep
