#include "base/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace millrace {
namespace {

// Builds the document from parser events. The library's own builder searches an object for every key it adds.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    Json array(std::move(open_.back().values));
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() override {
    Container members = std::move(open_.back());
    open_.pop_back();
    std::vector<std::string_view> sorted(members.keys.begin(), members.keys.end());
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
      problem = fmt::format("the key {} appears twice in one object", dump_json(twice->substr(0, 64)));
      return false;
    }
    Json object = Json::object();
    Json::object_t::Container& entries = object.get_ref<Json::object_t&>();
    entries.reserve(members.keys.size());
    for (size_t i = 0; i < members.keys.size(); ++i) {
      entries.emplace_back(std::move(members.keys[i]), std::move(members.values[i]));
    }
    return add(std::move(object));
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& error) override {
    // The library's message reads "[id] parse error ...: syntax error while ... - CAUSE; last read: 'TEXT'".
    std::string_view cause = error.what();
    const size_t start = cause.find(" - ");
    if (start != std::string_view::npos) {
      cause = cause.substr(start + 3);
    } else {
      cause = dynamic_cast<const Json::out_of_range*>(&error) != nullptr ? "a number is out of range" : "no value";
    }
    problem = fmt::format("{} at byte {}", cause.substr(0, cause.find("; last read")), position);
    fault_position = position;
    return false;
  }

  Json document;
  size_t fault_position = 0;
  std::string problem;

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (open_.size() == kMaxJsonDepth) {
      problem = fmt::format("it nests deeper than the limit of {} levels", kMaxJsonDepth);
      return false;
    }
    open_.emplace_back();
    return true;
  }

  bool add(Json value) {
    if (open_.empty()) {
      document = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  std::vector<Container> open_;
};

// What people and Python's json module write that is not JSON. `position` is the byte at fault, counted from 1.
std::string_view common_slip(std::string_view text, size_t position) {
  if (position == 0 || position > text.size()) return "";
  const std::string_view rest = text.substr(position - 1);
  const std::string_view before = text.substr(0, position - 1);
  if (rest.starts_with("NaN") || rest.starts_with("Infinity")) return " (JSON has no NaN or Infinity: write null)";
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#')) return " (JSON has no comments)";
  if (rest.starts_with("```")) return " (take away the Markdown fence)";
  const bool follows_comma = before.substr(0, before.find_last_not_of(" \t\r\n") + 1).ends_with(',');
  return follows_comma && (rest[0] == '}' || rest[0] == ']') ? " (take away the comma before it)" : "";
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what, ErrorKind kind) {
  Builder builder;
  // The library takes a NUL for the end of the input and would ignore what follows it.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    builder.problem = fmt::format("a NUL character at byte {}", nul + 1);
  } else if (Json::sax_parse(text, &builder)) {
    return std::move(builder.document);
  }
  const std::string_view slip = common_slip(text, builder.fault_position);
  throw Error(fmt::format("{} is not valid JSON: {}{}", what, builder.problem, slip), kind);
}

Json read_json_file(const std::filesystem::path& path) { return parse_json(map_file(path).text(), path.string()); }

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace millrace
