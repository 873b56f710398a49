#pragma once

#include <string>
#include <string_view>

#include "data/chat/jinja_value.h"

// What Python and Jinja bring along. Each function refuses by name what it does not know.
namespace lockstep::jinja {

Value apply_operator(std::string_view sign, const Value& left, const Value& right);
bool apply_test(std::string_view name, const Value& value, const Value& argument);

// "owner.name" prefers a method to a key, and "owner[key]" a key to a method.
Value attribute_of(const Value& owner, std::string_view name);
Value item_of(const Value& owner, const Value& key);
Value apply_method(std::string_view name, const Value& owner, const Arguments& arguments);

bool is_string_method(std::string_view name);
Value apply_string_method(std::string_view name, const std::string& text,
                          const Arguments& arguments);
std::string joined(const Items& parts, std::string_view separator);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
// The filters that go through a sequence.
Value apply_sequence_filter(std::string_view name, const Value& value, const Arguments& arguments);

struct RenderOptions;
// The functions that Jinja and transformers give to every template.

// Undefined if there is none of this name.
Value global_function(std::string_view name, const RenderOptions& options);

Value apply_function(std::string_view name, const Arguments& arguments,
                     const RenderOptions& options);

}  // namespace lockstep::jinja
