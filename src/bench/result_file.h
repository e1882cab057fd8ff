// The file that `bench --json` writes. It is replaced whole after every cell, so a stopped sweep loses only one.
#pragma once

#include <filesystem>

#include "base/json.h"

namespace millrace {

class ResultFile {
 public:
  // An empty `path` keeps the cells in memory. With `resume`, those of an earlier run with equal settings are kept.
  ResultFile(std::filesystem::path path, Json settings, bool resume);

  const Json& cells() const { return document_["cells"]; }
  void add(Json cell);
  void finish();

 private:
  void save() const;

  std::filesystem::path path_;
  Json document_;
};

}  // namespace millrace
