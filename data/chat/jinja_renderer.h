#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>

#include "data/chat/jinja_parser.h"
#include "data/chat/jinja_value.h"

namespace lockstep::jinja {

struct RenderOptions {
  // What strftime_now formats; without it there is no such function.
  std::optional<std::tm> now;
  bool marks_generation = false;
  // Runs of the first defaults skipped the records that needed it, and must go on doing so.
  bool has_tojson = true;
};

// Never part of UTF-8. They stand around the text of a generation block.
constexpr char kGenerationBegins = '\xFE';
constexpr char kGenerationEnds = '\xFD';

// Runs a template, and takes its work from `steps_left`. Refuses one that runs out of them, and one
// that calls raise_exception, with its words. The same arguments give the same text.
std::string render(const Node& root, Members variables, int64_t& steps_left,
                   const RenderOptions& options = {});

}  // namespace lockstep::jinja
