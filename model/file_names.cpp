#include "model/file_names.h"

namespace lockstep {

std::string FileNames::of(std::string name) const {
  for (const auto& [ours, theirs] : renames_) {
    const size_t place = name.find(ours);
    if (place != std::string::npos) name.replace(place, ours.size(), theirs);
  }
  return name;
}

std::string FileNames::module_of(const std::string& parameter) const {
  const std::string name = of(parameter);
  return name.substr(0, name.rfind('.'));
}

}  // namespace lockstep
