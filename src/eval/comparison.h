// Two candidates' results on one task, item by item.
#pragma once

#include "eval/task.h"

namespace millrace::eval {

// The figures of an entry of `comparisons`; null if no item has a value in both. The difference is `b` less `a`, and
// for perplexity `b` over `a`, less 1.
Json compare_items(const ItemValues& a, const ItemValues& b);

}  // namespace millrace::eval
