// Finding the parts of JSON text without parsing it: quick, and a value keeps its exact spelling.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

// Valid JSON on one line, spelled as its author did.
struct JsonText {
  std::string text;
};

size_t skip_json_space(std::string_view text, size_t at);

// Where the value that starts at `at` ends, or npos. It matches quotes and brackets and checks nothing else.
size_t skip_json_value(std::string_view text, size_t at);

struct JsonMember {
  std::string key;
  std::string_view value;
};

struct JsonMembers {
  std::vector<JsonMember> members;  // Of a broken object, those before the break.
  bool is_whole = false;

  std::string_view find(std::string_view key) const;  // Empty if absent.
};

JsonMembers split_json_object(std::string_view text);

std::vector<std::string_view> split_json_array(std::string_view text);  // Of a broken one, the items before the break.

// A string's contents, nothing for null, and any other value as it is spelled. Throws for a string that is invalid.
std::string json_value_text(std::string_view value);

// Valid JSON without its line breaks and indentation.
std::string on_one_line(std::string_view json);

std::string json_string(std::string_view text);  // Quoted and escaped.

}  // namespace millrace
