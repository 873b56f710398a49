#include "inference/stop_texts.h"

#include <algorithm>

namespace lockstep {

std::string StopTexts::push(std::string_view text) {
  if (stopped_) return {};
  held_ += text;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  stopped_ = end != std::string::npos;
  if (stopped_) return finish().substr(0, end);

  const auto goes_on_from_end = [&](std::string_view stop) {
    return stop.starts_with(std::string_view(held_).substr(end));
  };
  end = 0;
  while (end < held_.size() && std::ranges::none_of(stops_, goes_on_from_end)) ++end;
  std::string released = held_.substr(0, end);
  held_.erase(0, end);
  return released;
}

}  // namespace lockstep
