// The filters that go through a list, a mapping or a text's characters.
#include <algorithm>
#include <charconv>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/jinja_builtins.h"
#include "data/chat/jinja_printing.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kByNameOnly = std::string::npos;
constexpr size_t kMostMappedArguments = 8;

// `path` is such as "function.name"; without one, the item itself.
Value part_at(Value item, const Value& path) {
  if (!path.is_given()) return item;
  if (path.if_string() == nullptr) return item_of(item, path);
  for (const Value& step :
       apply_string_method("split", path.string(), {{std::string(".")}}).items()) {
    const std::string& name = step.string();
    int64_t index = 0;
    const bool is_index =
        std::from_chars(name.data(), name.data() + name.size(), index).ec == std::errc();
    item = item_of(item, is_index ? index : step);
  }
  return item;
}

// What items are ordered by. Jinja passes over case unless it is told otherwise.
struct SortKey {
  Value case_sensitive;
  Value path;

  Value operator()(const Value& item) const {
    Value key = part_at(item, path);
    if (case_sensitive.truth() || key.if_string() == nullptr) return key;
    return apply_string_method("lower", key.string(), {});
  }
};

SortKey sort_key(const Arguments& arguments, size_t first) {
  return {arguments.get(first, "case_sensitive"), arguments.get(first + 1, "attribute")};
}

Items sorted_by(Items items, const SortKey& key, bool reverse) {
  const auto precedes = [&](const Value& one, const Value& other) {
    return reverse ? other < one : one < other;
  };
  std::ranges::stable_sort(items, precedes, key);
  return items;
}

// Jinja's lazy filters take none for an empty list.
Items items_if_any(const Value& value) { return value.truth() ? value.items() : Items(); }

// select, reject, selectattr and rejectattr
Items selected(std::string_view filter, Items items, const Arguments& arguments) {
  const size_t by_member = filter.ends_with("attr") ? 1 : 0;
  const Value test = arguments.get(by_member);
  std::erase_if(items, [&](const Value& item) {
    const Value subject = by_member > 0 ? part_at(item, arguments.get(0)) : item;
    const bool passes = test.is_defined()
                            ? apply_test(test.string(), subject, arguments.get(by_member + 1))
                            : subject.truth();
    return passes != filter.starts_with("select");
  });
  return items;
}

Items mapped(Items items, Arguments arguments) {
  if (arguments.by_place.empty()) {
    for (Value& item : items) {
      item = part_at(item, arguments.get(kByNameOnly, "attribute"));
      if (!item.is_defined()) item = arguments.get(kByNameOnly, "default");
    }
    return items;
  }
  // map can map map, and each argument would then be a level of recursion.
  if (arguments.by_place.size() > kMostMappedArguments) refuse("map has too many arguments");
  const std::string filter = arguments.by_place.front().string();
  arguments.by_place.erase(arguments.by_place.begin());
  size_t weight = 0;
  for (Value& item : items) {
    item = apply_filter(filter, item, arguments);
    check_weight(weight += item.weight());
  }
  return items;
}

Items without_repeats(Items items, const SortKey& key) {
  std::set<std::string> seen;
  std::erase_if(items,
                [&](const Value& item) { return !seen.insert(printed(Items{key(item)})).second; });
  return items;
}

Items batched(const Items& items, const Arguments& arguments) {
  const int64_t size = arguments.get(0, "linecount").integer();
  if (size < 1 || size > INT32_MAX) refuse("it makes batches of {}", size);
  const Value filler = arguments.get(1, "fill_with");
  Items batches;
  for (auto first = items.begin(); first != items.end();) {
    const auto end = first + std::min(size, items.end() - first);
    Items batch(std::exchange(first, end), end);
    if (filler.is_given()) {
      check_weight(size * sizeof(Value));
      batch.resize(size, filler);
    }
    batches.emplace_back(std::move(batch));
  }
  return batches;
}

Items grouped(const Items& items, const Arguments& arguments) {
  const SortKey key{arguments.get(2, "case_sensitive"), arguments.get(0, "attribute")};
  const Items ordered = sorted_by(items, key, false);
  Items groups;
  for (auto first = ordered.begin(); first != ordered.end();) {
    const auto end = std::find_if(first + 1, ordered.end(),
                                  [&](const Value& item) { return key(item) != key(*first); });
    groups.emplace_back(Items{part_at(*first, key.path), Items(first, end)}, Subtype::tuple);
    first = end;
  }
  return groups;
}

Items pairs_of(const Value& value) {
  if (!value.is_defined()) return {};
  if (value.if_mapping() == nullptr) refuse("it takes {} for a mapping", value.type_name());
  return apply_method("items", value, {}).items();
}

}  // namespace

Value apply_sequence_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const auto lazy = [](Items items) { return Value(std::move(items), Subtype::generator); };
  const auto parts = [&](size_t place) {
    return mapped(value.items(), {{}, {{"attribute", arguments.get(place, "attribute")}}});
  };
  if (name == "list") return value.items();
  if (name == "first") return Value(value.items()).at(int64_t{0});
  if (name == "last") return Value(value.items()).at(int64_t{-1});
  if (name == "join") return joined(parts(1), printed(arguments.get(0, "d")));
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return lazy(selected(name, items_if_any(value), arguments));
  if (name == "map") return lazy(mapped(items_if_any(value), arguments));
  if (name == "items") return lazy(pairs_of(value));
  if (name == "unique") return lazy(without_repeats(value.items(), sort_key(arguments, 0)));
  if (name == "batch") return lazy(batched(value.items(), arguments));
  if (name == "groupby") return grouped(value.items(), arguments);
  if (name == "reverse")
    return (value.if_string() != nullptr ? value : value.items()).sliced({}, {}, int64_t{-1});
  if (name == "sort")
    return sorted_by(value.items(), sort_key(arguments, 1), arguments.get(0, "reverse").truth());
  if (name == "dictsort") {
    const int64_t side = printed(arguments.get(1, "by")) == "value" ? 1 : 0;
    return sorted_by(pairs_of(value), {arguments.get(0, "case_sensitive"), side},
                     arguments.get(2, "reverse").truth());
  }
  if (name == "min" || name == "max")
    return Value(sorted_by(value.items(), sort_key(arguments, 0), name == "max")).at(int64_t{0});
  if (name == "sum") {
    Value total = arguments.get(1, "start", int64_t{0});
    for (const Value& part : parts(0)) total = apply_operator("+", total, part);
    return total;
  }
  refuse("the filter \"{:.40}\" is not supported", printable(name));
}

}  // namespace lockstep::jinja
