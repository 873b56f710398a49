#include <fmt/format.h>

#include <cmath>

#include "core/text.h"
#include "monitor/spikes/diagnosis.h"
#include "train/replay/replay.h"

namespace lockstep {
namespace {

constexpr double kLossRounding = 1e-3;

bool hashes_match(const Replayed& replayed) {
  return replayed.gradient_hash == replayed.recorded.gradient_hash;
}

bool is_in_trouble(const Replayed& replayed) {
  const Evidence& evidence = replayed.evidence;
  return evidence.stats.terms > 0 && (evidence.verdict.spiked() || !evidence.finite());
}

std::string hash_line(const Replayed& replayed) {
  if (!replayed.why_no_comparison.empty()) {
    return "gradient hash: not compared, since " + replayed.why_no_comparison;
  }
  if (hashes_match(replayed)) {
    return fmt::format("gradient hash: {} equals the recorded one, so the hardware is not at fault",
                       replayed.gradient_hash);
  }
  return fmt::format(
      "gradient hash: {} differs from the recorded {}; the first step to differ is {}. If the "
      "build, the kind of processor and the settings are the run's, suspect the hardware",
      replayed.gradient_hash, replayed.recorded.gradient_hash,
      replayed.first_difference.value_or(replayed.evidence.stats.step));
}

std::string figure_text(double value) {
  return std::isnan(value) ? "-" : fmt::format("{:.4g}", value);
}

}  // namespace

std::string replay_text(const Replayed& replayed) {
  const Evidence& evidence = replayed.evidence;
  std::string text = fmt::format(
      "step {}, replayed from step {}\nloss {:.9g} (recorded {:.9g})\n"
      "gradient norm {:.9g} (recorded {:.9g})\n{}\n",
      evidence.stats.step, replayed.from_step, evidence.stats.loss, replayed.recorded.loss,
      evidence.stats.grad_norm, replayed.recorded.grad_norm, hash_line(replayed));
  if (std::abs(evidence.stats.loss / replayed.recorded.loss - 1) > kLossRounding) {
    text +=
        "warning: the loss is not the recorded one, so what follows may not be what the run saw. "
        "Rounding may have grown on the way, or the settings of then may be lost\n";
  }
  if (is_in_trouble(replayed)) {
    text += "\nspike: ";
    for (const std::string& line : explain(evidence, diagnose(evidence))) text += line + "\n  ";
    text.resize(text.size() - 2);
  }

  text += fmt::format("\ndocuments, the worst first\n{:>10} {:>8} {:>10}  place and beginning\n",
                      "loss", "tokens", "row");
  for (const DocumentStats& one : evidence.documents) {
    text += fmt::format("{:10.4f} {:8} {:10}  {}:{}  \"{}\"\n", one.loss, one.tokens, one.row,
                        one.file, one.line, one.excerpt);
  }
  text += fmt::format("\nunits\n{:>13} {:>10} {:>8}  name\n", "gradient norm", "usual", "ratio");
  for (const UnitStats& unit : evidence.units) {
    text += fmt::format("{:13.4g} {:>10} {:>8}  {}\n", unit.grad_norm, figure_text(unit.usual),
                        figure_text(unit.grad_norm / unit.usual), unit.name);
  }
  return printable(text);
}

std::string replay_json(const Replayed& replayed) {
  const Evidence& evidence = replayed.evidence;
  const JsonValue null = JsonText{"null"};
  const auto or_null = [&](const std::string& text) {
    return text.empty() ? null : JsonValue(text);
  };
  const auto document = [](const DocumentStats& one) { return json_object(document_fields(one)); };
  const JsonFields fields = {
      {"step", evidence.stats.step},
      {"from_step", replayed.from_step},
      {"loss", evidence.stats.loss},
      {"recorded_loss", replayed.recorded.loss},
      {"grad_norm", evidence.stats.grad_norm},
      {"recorded_grad_norm", replayed.recorded.grad_norm},
      {"gradient_hash", or_null(replayed.gradient_hash)},
      {"recorded_gradient_hash", or_null(replayed.recorded.gradient_hash)},
      {"hash_matches",
       replayed.why_no_comparison.empty() ? JsonValue(hashes_match(replayed)) : null},
      {"first_difference",
       replayed.first_difference ? JsonValue(*replayed.first_difference) : null},
      {"spike",
       is_in_trouble(replayed) ? json_object(evidence_fields(evidence, diagnose(evidence))) : null},
      {"documents", json_array(evidence.documents, document)},
      {"units", units_json(evidence)}};
  return json_object(fields).text + '\n';
}

}  // namespace lockstep
