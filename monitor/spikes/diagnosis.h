#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "monitor/spikes/evidence.h"

namespace lockstep {

enum class Cause : uint8_t { data, optimisation, numerics, hardware, router_collapse, unknown };
const char* name_of(Cause cause);

// What the evidence says.
struct Diagnosis {
  Cause cause = Cause::unknown;
  bool inherited = false;               // the cause is that of the spike just before
  std::vector<DocumentStats> suspects;  // far above the usual loss; the highest first
  bool owed_to_long_document = false;
  bool weights_worse = false;             // on rows that were fine before
  std::optional<size_t> non_finite_unit;  // the first, in the order of computing
  bool in_forward = false;                // that unit's output, not its gradient
  std::optional<size_t> odd_rank;
  std::optional<size_t> collapsed_router;  // the worst
  bool sum_too_large = false;  // the reduced gradient is longer than its parts can add up to
  // The first step whose update is under suspicion. It depends on no rank's own stats.
  int64_t first_suspect_step = 0;
};

// Sorts by how surely each is above the usual loss: a few unlucky tokens count for less.
void sort_worst_first(std::vector<DocumentStats>& documents, double usual_loss);

Diagnosis diagnose(const Evidence& evidence);

// A few plain lines: what happened and the likeliest cause, then one for each kind of suspicion.
std::vector<std::string> explain(const Evidence& evidence, const Diagnosis& diagnosis);

// The fields of an event.
JsonFields evidence_fields(const Evidence& evidence, const Diagnosis& diagnosis);

// For events and for replay.
JsonFields document_fields(const DocumentStats& document);
JsonText units_json(const Evidence& evidence);

}  // namespace lockstep
