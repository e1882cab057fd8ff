// A YAML document as a tree whose nodes know their lines. Scalars stay text: what they mean is up to the reader.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace millrace {

struct YamlNode {
  enum class Kind { scalar, list, map };

  bool is_null() const;

  Kind kind = Kind::scalar;
  std::string text;
  bool is_quoted = false;
  int line = 0;                    // Of its key, if it has one.
  std::string key;                 // Within a map.
  std::vector<YamlNode> children;  // Of a list or a map.
};

// Throws a usage error that starts "NAME, line N".
YamlNode parse_yaml(std::string_view text, const std::string& name);

// A scalar without quotes that is spelled as JSON's null, true, false or a number is that. Any other is a string.
Json yaml_to_json(const YamlNode& node);

}  // namespace millrace
