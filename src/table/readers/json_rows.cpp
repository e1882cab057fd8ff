// JSON Lines, an array of objects, or indented objects one after another, as rows.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/json.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/names.h"
#include "base/utf8.h"
#include "table/readers/text_rows.h"

namespace millrace {
namespace {

// As pandas writes a table by default: each member is a whole column.
bool holds_columns(std::string_view text) {
  const JsonMembers object = split_json_object(text);
  const auto is_column = [](const JsonMember& member) { return member.value.find_first_of("[{") == 0; };
  return object.is_whole && !object.members.empty() && std::ranges::all_of(object.members, is_column);
}

// Python's json module writes these, though JSON has no such numbers.
std::string with_finite_numbers(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
      {"NaN", "null"}, {"Infinity", R"("inf")"}, {"-Infinity", R"("-inf")"}};
  std::string plain;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(kSpellings, [&](const auto& pair) { return text.starts_with(pair.first); });
    const size_t size = word != std::end(kSpellings) ? word->first.size()
                        : text.front() == '"'        ? std::min(text.size(), skip_json_value(text, 0))
                                                     : 1;
    plain += word != std::end(kSpellings) ? word->second : text.substr(0, size);
    text.remove_prefix(size);
  }
  return plain;
}

std::string json_problem(std::string_view text, std::string_view what) {
  try {
    parse_json(text, what);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

class JsonRows final : public TextRows {
 public:
  JsonRows(UserFile text, const std::filesystem::path& path, bool gathers_keys, std::vector<std::string> first_columns)
      : TextRows(std::move(text), path), gathers_keys_(gathers_keys) {
    for (std::string& name : first_columns) add_column(std::move(name));
    TextWindow window(text_);
    const std::string_view start = window.from(text_.start, size_t{1} << 20);
    if (start.substr(0, 4).find('\0') != start.npos) fail("{} is not UTF-8. {}.", facts_.name, kEncodingAdvice);
    window.line_end = start.find('\n') == start.npos && start.find('\r') != start.npos ? '\r' : '\n';
    const size_t first = skip_json_space(start, 0);
    const std::string_view first_line = trim_spaces(start.substr(first, start.find(window.line_end, first) - first));
    if (first_line.starts_with('[') && looks_like_json(start)) {
      scan_array(window, text_.start + first);
    } else if (first_line == "{" && start.substr(skip_json_space(start, first + 1)).starts_with('"')) {
      for (uint64_t at = text_.start + first; at < window.end();) at = add_value(window, at);
    } else {
      scan_lines(window);
    }
    end_scan(window);
    if (gathers_keys_ && facts_.rows == 1 && size(0) <= kMaxRowBytes && holds_columns(read_text(0))) {
      log_warning("{} is one JSON object, and so one row. If it holds columns, save it with orient=\"records\".",
                  facts_.name);
    }
  }

 private:
  void scan_lines(TextWindow& window) {
    for (uint64_t at = text_.start; at < window.end();) {
      size_t end = 0;
      const auto view =
          window.until(at, [&](std::string_view text) { return (end = text.find(window.line_end)) != text.npos; });
      if (!view) refuse_endless_row(window.line_at(at));
      const std::string_view whole = view->substr(0, end);
      const std::string_view line =
          trim_spaces(whole.substr(whole.starts_with("\xEF\xBB\xBF") ? 3 : 0));  // Left by joining files.
      if (line.empty()) {
        facts_.blank_rows += facts_.rows > 0 ? 1 : 0;
      } else {
        add_object(window, at + (line.data() - whole.data()), line);
      }
      at += whole.size() + 1;
    }
  }

  static uint64_t skip_space(TextWindow& window, uint64_t at) {
    while (const size_t spaces = skip_json_space(window.from(at), 0)) at += spaces;
    return at;
  }

  void scan_array(TextWindow& window, uint64_t open) {
    uint64_t at = skip_space(window, open + 1);
    while (!window.from(at).starts_with(']')) {
      at = add_value(window, at);
      if (window.from(at).starts_with(',')) {
        at = skip_space(window, at + 1);
      } else if (!window.from(at).starts_with(']')) {
        fail("{} is a JSON array that is broken or cut short at line {}", facts_.name, window.line_at(at));
      }
    }
    if (const uint64_t rest = skip_space(window, at + 1); rest < window.end()) {
      fail("{} goes on at line {}, after the end of its JSON array", facts_.name, window.line_at(rest));
    }
  }

  // Returns where the next thing after it starts.
  uint64_t add_value(TextWindow& window, uint64_t at) {
    size_t end = 0;
    const auto view =
        window.until(at, [&](std::string_view text) { return (end = skip_json_value(text, 0)) < text.size(); });
    if (!view || end == std::string_view::npos) {
      fail("{} is broken or cut short in the row at line {}", facts_.name, window.line_at(at));
    }
    add_object(window, at, view->substr(0, end));
    return skip_space(window, at + end);
  }

  void add_object(TextWindow& window, uint64_t at, std::string_view text) {
    add_row(window, at, text);
    if (!gathers_keys_) return;
    JsonMembers object = split_json_object(text);
    if (!object.is_whole || object.members.size() > kMaxColumns) return;
    for (JsonMember& member : object.members) {
      if (is_valid_utf8(member.key)) add_column(std::move(member.key));
    }
  }

  void add_column(std::string name) {
    if (facts_.columns.size() < kMaxColumns && numbers_.try_emplace(name, facts_.columns.size()).second) {
      facts_.columns.push_back(std::move(name));
    }
  }

  void split(std::string_view text, TableRow& row) const override {
    std::string mended;
    std::string problem = json_problem(text, "the row");
    if (!problem.empty() && !is_valid_utf8(text)) {
      problem = "the row is not valid UTF-8. " + std::string(kEncodingAdvice);
      text = mended = replace_invalid_utf8(text);
    } else if (!problem.empty()) {
      text = mended = with_finite_numbers(text);
      if (json_problem(text, "the row").empty()) problem.clear();
    }
    if (problem.empty() && !text.starts_with('{')) problem = "the row is not an object";
    for (const JsonMember& member : split_json_object(text).members) {
      const auto column = numbers_.find(member.key);
      if (column == numbers_.end()) {
        if (problem.empty()) problem = "the row has keys past the limit of " + std::to_string(kMaxColumns) + " columns";
      } else if (problem.empty() || (row.find(column->second) == nullptr && json_problem(member.value, "").empty())) {
        row.cells.push_back({column->second, json_value_text(member.value), on_one_line(member.value)});
      }
    }
    if (!problem.empty()) fail_request("", "{}", problem);
  }

  bool gathers_keys_;
  std::unordered_map<std::string, size_t> numbers_;
};

}  // namespace

bool looks_like_json(std::string_view start) {
  const size_t first = skip_json_space(start, 0);
  if (start.substr(first).starts_with('{')) return true;
  const std::string_view second = start.substr(skip_json_space(start, first + 1), 1);
  return start.substr(first).starts_with('[') && (second == "{" || second == "]");
}

RowSourcePtr read_json(UserFile text, const std::filesystem::path& path, const InputOptions& options,
                       std::vector<std::string> first_columns) {
  return std::make_unique<JsonRows>(std::move(text), path, options.is_table, std::move(first_columns));
}

}  // namespace millrace
