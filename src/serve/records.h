// API objects that outlive the process: a folder with one small JSON file for each, all of them also held in memory.
// An id from a client is only ever looked up among these, so it never reaches a path. Not thread-safe.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace millrace {

using Query = std::map<std::string, std::string>;

// `prefix`, then 24 random hex digits.
std::string random_id(std::string_view prefix);

// Makes it if need be. Whatever it holds, from any release, is then out of other users' reach.
void make_private_folder(const std::filesystem::path& folder);

// Gives `from`'s bytes a second name, without copying them where the file system has hard links.
void link_or_copy(const std::filesystem::path& from, const std::filesystem::path& to);

class Records {
 public:
  // `kind` is the objects' name in messages. Removes whatever in `folder` is named after an id that has no record.
  // A record that cannot be read, or whose object fails `is_whole`, is skipped and named, and its files are left alone.
  using Test = std::function<bool(const Json& object)>;
  Records(std::filesystem::path folder, std::string kind, std::string_view id_prefix, const Test& is_whole);

  const std::filesystem::path& folder() const { return folder_; }

  bool contains(const std::string& id) const { return entries_.contains(id); }
  Json& at(const std::string& id);  // Throws a 404. A change stays in memory until it is saved.
  void save(const Json& object);    // On the disk when it returns.
  void remove(const std::string& id);

  std::vector<const Json*> oldest_first() const;

  // OpenAI's list object, by the query's `after`, `limit` and `order`; newest first by default.
  Json page(Query query, int default_limit, int max_limit, const Test& wanted = {}) const;

 private:
  struct Entry {
    int64_t sequence = 0;
    Json object;
  };

  void load(const std::filesystem::path& path, const Test& is_whole);

  std::filesystem::path folder_;
  std::string kind_;
  std::map<std::string, Entry> entries_;
  int64_t next_sequence_ = 0;
};

}  // namespace millrace
