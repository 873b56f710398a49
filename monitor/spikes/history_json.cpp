// History as it lies in a checkpoint. Doubles round-trip, so a resumed run judges alike.
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "monitor/spikes/history.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepStats, step, loss, grad_norm, lr, loss_scale, terms,
                                   first_row, unit_norms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScaleChange, step, scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Control, step, loss, position)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Episode, first_step, last_step, cause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DocumentStreak, source, document, first_step, last_step,
                                   next_offset, follows_another)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DocumentStreaks, open, last_long)

std::string History::to_json(std::string_view signature) const {
  nlohmann::json state = {{"signature", signature},
                          {"window", nlohmann::json::array()},
                          {"scale_changes", scale_changes_},
                          {"streaks", streaks_},
                          {"spikes", spikes_},
                          {"episodes", episodes_}};
  for (const Entry& entry : window_) {
    nlohmann::json& stored = state["window"].emplace_back(entry.stats);
    stored["raised"] = entry.raised;
    if (!entry.stats.busiest_shares.empty()) stored["busiest_shares"] = entry.stats.busiest_shares;
  }
  if (control_) state["control"] = *control_;
  if (next_control_) state["next_control"] = *next_control_;
  return state.dump();
}

void History::restore(std::string_view json, std::string_view signature, bool forked) {
  *this = History(options_);
  if (json.empty()) return;
  try {
    const auto state = nlohmann::json::parse(json);
    if (!forked) {
      state.at("spikes").get_to(spikes_);
      state.at("episodes").get_to(episodes_);
    }
    if (state.at("signature").get<std::string>() != signature) return;
    for (const auto& entry : state.at("window")) {
      window_.push_back({entry.get<StepStats>(), entry.at("raised").get<bool>()});
      window_.back().stats.busiest_shares = entry.value("busiest_shares", std::vector<double>());
    }
    while (std::ssize(window_) > options_.window) window_.pop_front();
    state.at("scale_changes").get_to(scale_changes_);
    if (forked) return;
    if (state.contains("streaks")) state["streaks"].get_to(streaks_);
    if (state.contains("control")) control_ = state["control"].get<Control>();
    if (state.contains("next_control")) next_control_ = state["next_control"].get<Control>();
  } catch (const nlohmann::json::exception& error) {
    refuse("the checkpoint's record of recent steps cannot be read: {}", error.what());
  }
}

}  // namespace lockstep
