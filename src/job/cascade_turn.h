// A cascade within a job. It gives each row of its column a verdict, which is stored like an answer: the proxy's label,
// or nothing if the row is the large model's. From there on such a row is a function of the store like any other.
#pragma once

#include <functional>
#include <optional>

#include "job/source.h"
#include "learn/cascade.h"

namespace millrace {

// Has `model` answer the needs of `count` rows into the store, where it has not yet. Returns false if the job was
// stopped.
using Obtain = std::function<bool(size_t model, size_t count, const std::function<Need(size_t)>& need_at)>;

struct CascadeWork {
  int64_t proxy_rows = 0;
  double proxy_seconds = 0;
  double fit_seconds = 0;  // Of its own arithmetic.
};

// Returns nothing if the job was stopped. `begin` is called before it writes to the store.
std::optional<CascadeWork> decide_cascade(const JobSource& source, size_t column, AnswerStore& store,
                                          const Lookup& lookup, const Obtain& obtain,
                                          const std::function<void()>& begin);

// A promise is about a set of rows. Whether some that one covered have left the job, so that it has to be made anew.
bool has_lost_certified_rows(const JobSource& source, const AnswerStore& store, const Lookup& lookup);

// From a pilot on a sample, whose answers go to `store`: the share of the rows that the large model would get.
double pilot_cascade(const JobSource& source, size_t column, AnswerStore& store, const Obtain& obtain);

}  // namespace millrace
