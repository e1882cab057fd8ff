// What a head's beliefs foretell of the audit. This steers the cost alone: no promise rests on it.
#pragma once

#include <cstdint>

#include "learn/doubts.h"
#include "learn/ledger.h"

namespace millrace {

// An audit and what it is expected to leave to the large model.
struct Outlook {
  bool is_hopeless() const;

  int64_t open_rows = 0;
  int64_t audit_rows = 0;
  RowList doubtful;       // The rows of the beliefs that an unlucky audit would leave, the most doubtful first.
  double model_rows = 0;  // Of the open rows, with the audit's.
  double fault_rate = 0;  // Among the rows that are expected to pass.
};

// For the audit that costs least in all. `beliefs` are about a random sample of the `population` open rows, or all.
Outlook look_ahead(const Ledger& ledger, const Beliefs& beliefs, int64_t population);

// The rows that have to go to the large model if no label is to lose many of its own. Each stands for `weight` rows.
RowList rare_label_suspects(const Ledger& ledger, const Beliefs& beliefs, double weight);

}  // namespace millrace
