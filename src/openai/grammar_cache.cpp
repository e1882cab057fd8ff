#include "openai/grammar_cache.h"

#include <algorithm>

namespace millrace {

std::shared_ptr<const Grammar> GrammarCache::get(const Constraint& constraint, const std::string& param) {
  const std::shared_ptr<Entry> entry = find_or_add(constraint);
  const std::scoped_lock lock(entry->compiling);
  if (!entry->grammar && !entry->refusal) {
    try {
      entry->grammar = std::make_shared<const Grammar>(constraint, text_);
    } catch (const Error& error) {
      entry->refusal = error;
    }
  }
  if (entry->refusal) throw Error(entry->refusal->what(), ErrorKind::invalid_request, param, entry->refusal->code());
  return entry->grammar;
}

std::shared_ptr<GrammarCache::Entry> GrammarCache::find_or_add(const Constraint& constraint) {
  constexpr size_t kCapacity = 32;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const auto& entry) { return entry->constraint == constraint; });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    if (entries_.size() == kCapacity) entries_.pop_back();
    entries_.emplace_front(std::make_shared<Entry>())->constraint = constraint;
  }
  return entries_.front();
}

}  // namespace millrace
