// A diagnosis in words, and as the fields of an event.
#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "core/text.h"
#include "monitor/spikes/diagnosis.h"

namespace lockstep {
namespace {

constexpr size_t kPrintedDocuments = 3;
constexpr size_t kRecordedSuspects = 100;
constexpr size_t kRecordedOthers = 5;

std::span<const DocumentStats> named_documents(const Evidence& evidence, const Diagnosis& found) {
  const bool any = !found.suspects.empty();
  const std::span<const DocumentStats> all = any ? found.suspects : evidence.documents;
  return all.first(std::min(all.size(), any ? kRecordedSuspects : kRecordedOthers));
}

std::string document_text(const DocumentStats& document) {
  return fmt::format("{}:{} with loss {:.4g} over {} tokens: \"{}\"", document.file, document.line,
                     document.loss, format_count(document.tokens), document.excerpt);
}

std::string against_usual(const char* name, double value, const Score& score) {
  return fmt::format(
      "{} {:.4g}{}", name, value,
      std::isfinite(score.usual) ? fmt::format(" (usually {:.4g})", score.usual) : "");
}

std::string headline(const Evidence& evidence, const Diagnosis& found) {
  return fmt::format(
      "{}, {}; likeliest cause: {}{}",
      against_usual("loss", evidence.stats.loss, evidence.verdict.loss),
      against_usual("gradient norm", evidence.stats.grad_norm, evidence.verdict.norm),
      name_of(found.cause),
      found.inherited ? fmt::format(", as at step {}", evidence.episode.value().first_step) : "");
}

void explain_data(const Evidence& evidence, const Diagnosis& found,
                  std::vector<std::string>& lines) {
  if (const auto& document = evidence.long_document) {
    lines.push_back(
        fmt::format("data: one document, {}:{}, filled steps {} to {}{}: \"{}\"", document->file,
                    document->line, document->streak.first_step, document->streak.last_step,
                    found.owed_to_long_document ? ", and the weights have adapted to it" : "",
                    document->excerpt));
  }
  const std::span<const DocumentStats> named = named_documents(evidence, found);
  if (named.empty() || found.owed_to_long_document) return;
  if (found.suspects.empty()) {
    lines.push_back("data: no document is to blame; the worst is " + document_text(named.front()));
    return;
  }
  lines.push_back(fmt::format("data: {} document(s) far above the usual loss; the worst:",
                              found.suspects.size()));
  for (const DocumentStats& one : named.first(std::min(named.size(), kPrintedDocuments))) {
    lines.push_back("  " + document_text(one));
  }
}

std::string explain_optimisation(const Evidence& evidence, const Diagnosis& found) {
  const auto& jump = evidence.lr_jump;
  std::string line =
      jump ? fmt::format("optimisation: the learning rate jumped from {:.3g} to {:.3g} at step {}",
                         jump->from, jump->to, jump->step)
           : fmt::format("optimisation: learning rate {:.3g}, no jump", evidence.stats.lr);
  if (const auto& control_loss = evidence.control_loss) {
    line += fmt::format("; the weights are {}: step {}'s rows had loss {:.4g} and now have {:.4g}",
                        found.weights_worse ? "worse" : "sound", control_loss->step,
                        control_loss->loss_then, control_loss->loss_now);
  }
  if (evidence.rising_since < evidence.stats.step) {
    line += fmt::format("; raised since step {}", evidence.rising_since);
  }
  const auto growth = [](const UnitStats& unit) {
    return unit.usual > 0 && std::isfinite(unit.grad_norm) ? unit.grad_norm / unit.usual : 0;
  };
  const auto most = std::ranges::max_element(evidence.units, {}, growth);
  if (most != evidence.units.end() && growth(*most) > 0) {
    line += fmt::format("; the gradient grew most in {} ({:.3g} times)", most->name, growth(*most));
  }
  return line;
}

std::string explain_numerics(const Evidence& evidence, const Diagnosis& found) {
  std::string line = evidence.finite() ? "numerics: all is finite" : "numerics: not finite";
  if (found.non_finite_unit) {
    line += fmt::format(", first in the {} of {}", found.in_forward ? "output" : "gradient",
                        evidence.units.at(*found.non_finite_unit).name);
  }
  if (!evidence.scaled) return line;
  line += fmt::format("; loss scale {:g}", evidence.stats.loss_scale);
  for (auto change = evidence.scale_changes.rbegin(); change != evidence.scale_changes.rend();
       ++change) {
    if (change->scale == evidence.stats.loss_scale) continue;
    return line + fmt::format(", after {:g} from step {}", change->scale, change->step);
  }
  return line;
}

std::string explain_hardware(const Evidence& evidence, const Diagnosis& found) {
  if (evidence.ranks.size() < 2) {
    return evidence.job_ranks == 1
               ? "hardware: one rank, so none to compare it with"
               : "hardware: the ranks' norms were not measured; see parallel.rank_norms";
  }
  if (found.sum_too_large) {
    return "hardware: the reduced gradient is larger than the ranks' gradients can add up to, so "
           "it was corrupted between them";
  }
  if (!found.odd_rank) {
    return evidence.ranks_cover_all_micro_batches
               ? "hardware: no rank's norm stands out"
               : "hardware: no rank's norm stands out in its first micro-batch; "
                 "parallel.rank_norms: all measures every one";
  }
  double others = 0;
  for (size_t rank = 0; rank < evidence.ranks.size(); ++rank) {
    if (rank != *found.odd_rank) others = std::max(others, evidence.ranks[rank].grad_norm);
  }
  const RankStats& odd = evidence.ranks[*found.odd_rank];
  return fmt::format(
      "hardware: rank {} on {} has norm {:.4g} before reduction, the others at most "
      "{:.4g}{}",
      *found.odd_rank, odd.host, odd.grad_norm, others,
      found.cause == Cause::data ? ", as its documents would explain" : "");
}

std::string explain_routing(const Evidence& evidence, const Diagnosis& found) {
  if (!found.collapsed_router) return "routing: no router has collapsed";
  const RouterStats& router = evidence.routers.at(*found.collapsed_router);
  return fmt::format(
      "routing: layer {} sent {:.0f}% of the tokens to expert {} (usually {:.0f}% to its busiest), "
      "and none to {} expert(s){}",
      router.layer, 100 * router.share, router.busiest_expert, 100 * router.usual,
      router.dead_experts,
      found.cause == Cause::router_collapse
          ? "; try a higher model.router_aux_loss_coef or model.router_z_loss_coef"
          : "");
}

JsonFields routing_fields(const Evidence& evidence, const Diagnosis& found) {
  JsonFields fields = {{"collapsed", found.collapsed_router.has_value()}};
  if (!found.collapsed_router) return fields;
  const RouterStats& router = evidence.routers.at(*found.collapsed_router);
  return joined(std::move(fields), {{"layer", router.layer},
                                    {"expert", router.busiest_expert},
                                    {"share", router.share},
                                    {"usual_share", router.usual},
                                    {"dead_experts", router.dead_experts}});
}

JsonFields optimisation_fields(const Evidence& evidence, const Diagnosis& found) {
  JsonFields fields = {{"lr", evidence.stats.lr},
                       {"previous_lr", evidence.last_lr},
                       {"raised_since", evidence.rising_since},
                       {"weights_worse", found.weights_worse}};
  if (const auto& jump = evidence.lr_jump) {
    fields.emplace_back(
        "lr_jump", json_object({{"step", jump->step}, {"from", jump->from}, {"to", jump->to}}));
  }
  if (const auto& control_loss = evidence.control_loss) {
    fields.emplace_back("control", json_object({{"step", control_loss->step},
                                                {"loss_then", control_loss->loss_then},
                                                {"loss_now", control_loss->loss_now}}));
  }
  fields.emplace_back("units", units_json(evidence));
  return fields;
}

JsonFields numerics_fields(const Evidence& evidence, const Diagnosis& found) {
  JsonFields fields = {{"finite", evidence.finite()}};
  if (found.non_finite_unit) {
    fields.emplace_back("unit", evidence.units.at(*found.non_finite_unit).name);
    fields.emplace_back("in", std::string(found.in_forward ? "output" : "gradient"));
  }
  fields.emplace_back("loss_scale", evidence.stats.loss_scale);
  fields.emplace_back("loss_scales", json_array(evidence.scale_changes, [](ScaleChange change) {
                        return json_object({{"step", change.step}, {"loss_scale", change.scale}});
                      }));
  return fields;
}

JsonFields hardware_fields(const Evidence& evidence, const Diagnosis& found) {
  JsonFields fields;
  if (found.odd_rank) {
    fields = {{"rank", static_cast<int64_t>(*found.odd_rank)},
              {"host", evidence.ranks[*found.odd_rank].host}};
  }
  fields.emplace_back("corrupted_between_ranks", found.sum_too_large);
  fields.emplace_back("rank_norms", json_array(evidence.ranks, &RankStats::grad_norm));
  return fields;
}

}  // namespace

JsonFields document_fields(const DocumentStats& document) {
  return {{"file", document.file}, {"line", document.line},     {"row", document.row},
          {"loss", document.loss}, {"tokens", document.tokens}, {"excerpt", document.excerpt}};
}

JsonText units_json(const Evidence& evidence) {
  return json_array(evidence.units, [](const UnitStats& unit) {
    return json_object({{"name", unit.name}, {"grad_norm", unit.grad_norm}, {"usual", unit.usual}});
  });
}

std::vector<std::string> explain(const Evidence& evidence, const Diagnosis& diagnosis) {
  std::vector<std::string> lines = {headline(evidence, diagnosis)};
  explain_data(evidence, diagnosis, lines);
  lines.push_back(explain_optimisation(evidence, diagnosis));
  if (!evidence.routers.empty()) lines.push_back(explain_routing(evidence, diagnosis));
  lines.push_back(explain_numerics(evidence, diagnosis));
  lines.push_back(explain_hardware(evidence, diagnosis));
  return lines;
}

JsonFields evidence_fields(const Evidence& evidence, const Diagnosis& diagnosis) {
  const auto document = [](const DocumentStats& one) { return json_object(document_fields(one)); };
  JsonFields fields = {{"cause", std::string(name_of(diagnosis.cause))},
                       {"explanation", json_array(explain(evidence, diagnosis))},
                       {"loss", evidence.stats.loss},
                       {"usual_loss", evidence.verdict.loss.usual},
                       {"loss_score", evidence.verdict.loss.value},
                       {"grad_norm", evidence.stats.grad_norm},
                       {"usual_grad_norm", evidence.verdict.norm.usual},
                       {"norm_score", evidence.verdict.norm.value},
                       {"suspect_documents", std::ssize(diagnosis.suspects)},
                       {"documents", json_array(named_documents(evidence, diagnosis), document)},
                       {"optimisation", json_object(optimisation_fields(evidence, diagnosis))},
                       {"numerics", json_object(numerics_fields(evidence, diagnosis))},
                       {"hardware", json_object(hardware_fields(evidence, diagnosis))}};
  if (!evidence.routers.empty()) {
    fields.emplace_back("routing", json_object(routing_fields(evidence, diagnosis)));
  }
  if (const auto& one = evidence.long_document) {
    fields.emplace_back("long_document", json_object({{"file", one->file},
                                                      {"line", one->line},
                                                      {"first_step", one->streak.first_step},
                                                      {"last_step", one->streak.last_step},
                                                      {"excerpt", one->excerpt}}));
  }
  return fields;
}

}  // namespace lockstep
