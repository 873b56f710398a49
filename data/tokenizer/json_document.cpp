#include "data/tokenizer/json_document.h"

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "data/tokenizer/bpe.h"

namespace lockstep {
namespace {

constexpr size_t kDeepestDocument = 64;
constexpr uint64_t kMostTokenIds = 1 << 22;

// Receives the parser's events. As a tree, the tables would take several times as long to read.
class DocumentBuilder {
 public:
  using Json = nlohmann::json;

  DocumentBuilder(Json& root, BpeDefinition* tables) : root_(root), tables_(tables) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool binary(Json::binary_t&) { return add(nullptr); }

  bool number_unsigned(uint64_t value) {
    if (part_ != Part::vocab) return add(value);
    if (value >= kMostTokenIds)
      refuse("the id {} is past the limit of {}", value, kMostTokenIds - 1);
    tables_->vocab.emplace_back(std::move(key_), static_cast<int32_t>(value));
    key_.clear();
    return true;
  }

  bool string(std::string& value) {
    if (part_ == Part::pair) {
      pair_.push_back(value);
    } else if (part_ != Part::merges) {
      add(value);
    } else if (!value.starts_with("#version")) {
      const size_t space = value.find(' ');
      if (space == std::string::npos || space != value.rfind(' ')) refuse_table();
      tables_->merges.emplace_back(value.substr(0, space), value.substr(space + 1));
    }
    return true;
  }

  bool key(std::string& name) {
    key_ = name;
    if (open_.size() == 1) in_model_ = tables_ != nullptr && name == "model";
    return true;
  }

  bool start_object(size_t) { return open(Json::object(), "vocab", Part::vocab); }

  bool start_array(size_t) {
    if (part_ != Part::merges) return open(Json::array(), "merges", Part::merges);
    part_ = Part::pair;
    pair_.clear();
    return true;
  }

  bool end_object() {
    part_ = Part::tree;
    open_.pop_back();
    return true;
  }

  bool end_array() {
    if (part_ != Part::pair) return end_object();
    if (pair_.size() != 2) refuse_table();
    tables_->merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
    part_ = Part::merges;
    return true;
  }

  static bool parse_error(size_t, const std::string&, const std::exception& error) {
    const std::string_view message = error.what();
    refuse("not JSON: {:.200}", printable(message.substr(message.find("] ") + 2)));
  }

 private:
  enum class Part : uint8_t { tree, vocab, merges, pair };

  [[noreturn]] void refuse_table() const {
    if (part_ == Part::vocab) refuse("the token \"{:.100}\" has no id", printable(key_));
    refuse("merge {} is not a pair of tokens", tables_->merges.size() + 1);
  }

  Json& place(Json value) {
    if (part_ != Part::tree) refuse_table();
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_object()) return parent[key_] = std::move(value);
    parent.push_back(std::move(value));
    return parent.back();
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json empty, std::string_view table_key, Part table) {
    if (open_.size() == kDeepestDocument) refuse("nested more than {} deep", kDeepestDocument);
    open_.push_back(&place(std::move(empty)));
    if (in_model_ && open_.size() == 3 && key_ == table_key) part_ = table;
    return true;
  }

  Json& root_;
  BpeDefinition* tables_;
  std::vector<Json*> open_;
  std::string key_;
  std::vector<std::string> pair_;
  bool in_model_ = false;
  Part part_ = Part::tree;
};

}  // namespace

nlohmann::json parse_json_document(std::string_view text, BpeDefinition* tables) {
  nlohmann::json root;
  DocumentBuilder builder(root, tables);
  if (!nlohmann::json::sax_parse(text, &builder) || !root.is_object()) refuse("not a JSON object");
  return root;
}

const nlohmann::json& member_or_null(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string settings_text(const nlohmann::json& settings) { return dump_json(settings, 2) + '\n'; }

}  // namespace lockstep
