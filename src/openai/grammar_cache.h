// The grammars of recently used schemas, so that a million rows with one schema compile it once and share its masks.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json_fwd.h"

namespace millrace {

class Grammar;
class TextModel;

class GrammarCache {
 public:
  explicit GrammarCache(std::shared_ptr<const TextModel> text) : text_(std::move(text)) {}

  // A null `schema` stands for any JSON object. Throws as Grammar::from_schema does. Safe on any thread.
  std::shared_ptr<const Grammar> get(const Json* schema);

 private:
  struct Entry {
    std::string schema;
    std::mutex compiling;  // Only those who want this schema wait for it.
    std::shared_ptr<const Grammar> grammar;
    std::optional<Error> refusal;
  };

  std::shared_ptr<Entry> find_or_add(std::string schema);

  std::shared_ptr<const TextModel> text_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // The most recently used first.
};

}  // namespace millrace
