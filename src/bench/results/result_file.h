// The file that `bench --json` writes. It is replaced whole after every cell, so a stopped sweep loses only one.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/json.h"

namespace millrace {

// What every command's result file begins with. `complete` is false.
Json result_header(std::string_view command, Json settings);

// Replaces the file whole. A pipe gets only a document that is `complete`, and an empty `path` nothing.
void save_result_file(const std::filesystem::path& path, const Json& document);

class ResultFile {
 public:
  // An empty `path` keeps the cells in memory. With `resume`, those of an earlier run with equal settings are kept.
  ResultFile(std::filesystem::path path, Json settings, bool resume);

  const Json& cells() const { return document_["cells"]; }
  void add(Json cell);
  void finish();

 private:
  std::filesystem::path path_;
  Json document_;
};

}  // namespace millrace
