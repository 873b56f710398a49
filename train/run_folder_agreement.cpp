#include "train/run_folder_agreement.h"

#include "core/error.h"

namespace lockstep {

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
  for (const std::string& theirs : world.all_gather(failure)) {
    if (theirs.empty()) continue;
    if (theirs.front() == kBadInput) throw InputError(theirs.substr(1));
    throw Error(theirs.substr(1));
  }
}

std::string on_root(World& world, const std::function<std::string()>& work) {
  std::string result;
  together(world, [&] {
    if (world.is_root()) result = work();
  });
  return world.from_root(result);
}

}  // namespace lockstep
