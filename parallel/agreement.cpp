#include "parallel/agreement.h"

#include "core/error.h"

namespace lockstep {

std::string first_word(World& world, std::string_view mine) {
  for (std::string& theirs : world.all_gather(mine)) {
    if (!theirs.empty()) return std::move(theirs);
  }
  return {};
}

void together(World& world, const std::function<void()>& work) {
  constexpr char kBadInput = 'i';
  constexpr char kOther = 'e';
  std::string failure;
  try {
    work();
  } catch (const InputError& error) {
    failure = kBadInput + std::string(error.what());
  } catch (const std::exception& error) {
    failure = kOther + std::string(error.what());
  }
  failure = first_word(world, failure);
  if (failure.empty()) return;
  if (failure.front() == kBadInput) throw InputError(failure.substr(1));
  throw Error(failure.substr(1));
}

std::string on_root(World& world, const std::function<std::string()>& work) {
  std::string result;
  together(world, [&] {
    if (world.is_root()) result = work();
  });
  return world.from_root(result);
}

}  // namespace lockstep
