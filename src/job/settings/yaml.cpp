#include "job/settings/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <memory>
#include <new>
#include <set>

#include "base/json.h"

namespace millrace {
namespace {

constexpr size_t kMaxYamlBytes = size_t{16} << 20;  // With its aliases written out.

class YamlReader {
 public:
  YamlReader(std::string_view text, const std::string& name) : name_(name) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  }
  YamlReader(YamlReader&&) = delete;

  ~YamlReader() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  YamlNode read() {
    next();
    if (next() == YAML_STREAM_END_EVENT) return {.line = 1};
    next();
    YamlNode root = read_node(0);
    next();
    if (next() != YAML_STREAM_END_EVENT) refuse("a second document starts here");
    return root;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail_usage("{}, line {}: {}", name_, event_.start_mark.line + 1, problem);
  }

  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    const std::string_view problem = parser_.problem != nullptr ? parser_.problem : "it cannot be read";
    const bool is_in_scalar = parser_.context != nullptr && problem.find("end of stream") != problem.npos;
    fail_usage(
        "{}, line {}: this is not valid YAML: {}. Indent with spaces, and put quotes around a text that starts with {{ "
        "or @ or holds \": \"",
        name_, (is_in_scalar ? parser_.context_mark : parser_.problem_mark).line + 1, problem);
  }

  void spend(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMaxYamlBytes) refuse("the document is larger than the limit of 16 MiB");
  }

  YamlNode read_node(int depth) {
    if (depth > kMaxJsonDepth / 2) refuse("it is nested too deeply");
    YamlNode node{.line = static_cast<int>(event_.start_mark.line) + 1};
    if (event_.type == YAML_ALIAS_EVENT) {
      const auto anchored = anchors_.find(reinterpret_cast<const char*>(event_.data.alias.anchor));
      if (anchored == anchors_.end())
        refuse("this alias has no anchor above it. Put quotes around a text that starts with *");
      if (depth + anchored->second.depth > kMaxJsonDepth / 2) refuse("it is nested too deeply");
      deepest_ = std::max(deepest_, depth + anchored->second.depth);
      spend(anchored->second.bytes);
      return anchored->second.node;
    }
    const size_t bytes_before = bytes_;
    deepest_ = std::max(deepest_, depth);
    spend(sizeof node);
    // Each kind of event starts with these two.
    const std::string anchor =
        event_.data.scalar.anchor != nullptr ? reinterpret_cast<const char*>(event_.data.scalar.anchor) : "";
    if (event_.data.scalar.tag != nullptr)
      refuse("tags are not supported. Put quotes around a text that starts with !");
    if (event_.type == YAML_SCALAR_EVENT) {
      spend(event_.data.scalar.length);
      node.text.assign(reinterpret_cast<const char*>(event_.data.scalar.value), event_.data.scalar.length);
      node.is_quoted = event_.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
      node.kind = YamlNode::Kind::list;
      while (next() != YAML_SEQUENCE_END_EVENT) node.children.push_back(read_node(depth + 1));
    } else {
      read_members(node, depth);
    }
    if (!anchor.empty()) anchors_[anchor] = {node, bytes_ - bytes_before, deepest_ - depth};
    return node;
  }

  void read_members(YamlNode& map, int depth) {
    map.kind = YamlNode::Kind::map;
    std::set<std::string> keys;
    while (next() != YAML_MAPPING_END_EVENT) {
      const YamlNode key = read_node(depth + 1);
      if (key.kind != YamlNode::Kind::scalar)
        refuse("a key must be a text. Put quotes around a text that starts with {");
      if (!keys.insert(key.text).second) refuse(key.text + " is given twice");
      next();
      YamlNode& value = map.children.emplace_back(read_node(depth + 1));
      value.key = key.text;
      value.line = key.line;
    }
  }

  struct Anchored {
    YamlNode node;
    size_t bytes = 0;
    int depth = 0;
  };

  const std::string& name_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchored> anchors_;
  size_t bytes_ = 0;
  int deepest_ = 0;
};

}  // namespace

bool YamlNode::is_null() const {
  return kind == Kind::scalar && !is_quoted && (text.empty() || text == "~" || text == "null");
}

YamlNode parse_yaml(std::string_view text, const std::string& name) { return YamlReader(text, name).read(); }

Json yaml_to_json(const YamlNode& node) {
  if (node.kind == YamlNode::Kind::scalar) {
    if (node.is_null()) return nullptr;
    try {
      if (Json value = node.is_quoted ? Json() : parse_json(node.text, ""); value.is_number() || value.is_boolean())
        return value;
    } catch (const Error&) {
      return node.text;
    }
    return node.text;
  }
  if (node.kind == YamlNode::Kind::list) {
    Json::array_t items;
    for (const YamlNode& child : node.children) items.push_back(yaml_to_json(child));
    return items;
  }
  Json::object_t members;
  for (const YamlNode& child : node.children) members.emplace_back(child.key, yaml_to_json(child));
  return members;
}

}  // namespace millrace
