// The grammars of recently used schemas, so that a million rows with one schema compile it once and share its masks.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "grammar/grammar.h"

namespace millrace {

class GrammarCache {
 public:
  explicit GrammarCache(std::shared_ptr<const TextModel> text) : text_(std::move(text)) {}

  // Throws as Grammar's constructor does, and blames `param`. Safe on any thread.
  std::shared_ptr<const Grammar> get(const Constraint& constraint, const std::string& param);

 private:
  struct Entry {
    Constraint constraint;
    std::mutex compiling;  // Only those who want this schema wait for it.
    std::shared_ptr<const Grammar> grammar;
    std::optional<Error> refusal;
  };

  std::shared_ptr<Entry> find_or_add(const Constraint& constraint);

  std::shared_ptr<const TextModel> text_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // The most recently used first.
};

}  // namespace millrace
