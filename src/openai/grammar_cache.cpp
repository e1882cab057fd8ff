#include "openai/grammar_cache.h"

#include <algorithm>

#include "base/json.h"
#include "grammar/grammar.h"

namespace millrace {

std::shared_ptr<const Grammar> GrammarCache::get(const Json* schema) {
  if (!text_) fail_request("response_format", "'response_format' needs a tokenizer, and this model has none");
  const std::shared_ptr<Entry> entry = find_or_add(schema != nullptr ? dump_json(*schema) : "");
  const std::scoped_lock lock(entry->compiling);
  if (!entry->grammar && !entry->refusal) {
    try {
      entry->grammar = schema != nullptr ? Grammar::from_schema(*schema, text_) : Grammar::any_object(text_);
    } catch (const Error& error) {
      entry->refusal.emplace(error.what(), ErrorKind::invalid_request, "response_format", error.code());
    }
  }
  if (entry->refusal) throw Error(*entry->refusal);
  return entry->grammar;
}

std::shared_ptr<GrammarCache::Entry> GrammarCache::find_or_add(std::string schema) {
  constexpr size_t kCapacity = 32;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const auto& entry) { return entry->schema == schema; });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    if (entries_.size() == kCapacity) entries_.pop_back();
    entries_.emplace_front(std::make_shared<Entry>())->schema = std::move(schema);
  }
  return entries_.front();
}

}  // namespace millrace
