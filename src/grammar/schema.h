// A JSON Schema whose keywords are well formed, whose references are followed and whose patterns are compiled.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/search_pattern.h"

namespace millrace::grammar {

// Null if `parent` has no such member or item.
const Json* child_of(const Json& parent, const std::string& name);

// Puts the way from `within` to `wanted` before `path`, if there is one.
bool find_path(const Json& within, const Json* wanted, std::string& path);

// Every member may be called from any thread.
class Schema {
 public:
  // Only what `entries`, which are JSON pointers, lead to is read. Throws Error (invalid_request) with a path.
  explicit Schema(Json root, const std::vector<std::string>& entries = {""});
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  const Json& root() const { return root_; }
  const Json& entry(size_t index) const { return *entries_.at(index); }

  const Json& target(const Json& reference) const { return *targets_.at(&reference); }  // Of a $ref's value.
  const SearchPattern& pattern(const std::string& source) const { return patterns_.at(source); }
  const std::set<std::string>& unknown_formats() const { return unknown_formats_; }

  [[noreturn]] void refuse(const Json* part, std::string_view problem) const;

 private:
  void index(const Json& part, const Json* resource);
  void read(const Json& schema, std::vector<const Json*>& open);
  void read_keyword(const std::string& keyword, const Json& value, std::vector<const Json*>& open);
  void add_pattern(const std::string& source, const Json& place);
  const Json* resolve(const Json& reference) const;

  const Json root_;
  std::vector<const Json*> entries_;
  std::map<std::string, const Json*> named_;      // By $id, or by # and $anchor.
  std::map<const Json*, const Json*> resources_;  // For each reference, the nearest schema around it that has an $id.
  std::map<const Json*, const Json*> targets_;
  std::map<std::string, SearchPattern> patterns_;
  std::set<std::string> unknown_formats_;
};

}  // namespace millrace::grammar
