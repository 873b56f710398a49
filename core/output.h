#pragma once

#include <string>
#include <string_view>

// The standard streams, on which users' and models' text must not drive a terminal.
namespace lockstep {

// JSON escapes the C0 controls, but leaves DEL and the C1 controls as they are. This escapes those
// too, which changes no value.
std::string with_escaped_controls(std::string_view json);

// With every control character escaped, wherever it goes.
void print_json(std::string_view json);

// A terminal gets it with control characters spelt out, and a pipe or file as it is.
void print_text(std::string_view text);

// A line on standard error. One that cannot be shown does not fail the command.
void tell_user(std::string_view line);

// Quoted if need be, so that a suggested command can be pasted.
std::string shell_word(std::string_view text);

}  // namespace lockstep
