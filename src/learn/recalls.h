// Estimates the share of each label's rows that keep it under a cascade. No promise rests on this.
#pragma once

#include <vector>

#include "learn/doubts.h"
#include "learn/ledger.h"

namespace millrace {

// After the audit. `beliefs` and `passes` are about the `open` rows, which are those that it was drawn from.
std::vector<RecallEstimate> estimate_recalls(const Ledger& ledger, const RowList& open, const Beliefs& beliefs,
                                             const std::vector<bool>& passes);

}  // namespace millrace
