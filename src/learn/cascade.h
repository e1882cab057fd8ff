// Decides which rows a cheap head may label in place of a large model, with a promise about the result. It knows rows
// only as numbers, and the same rows and seed give the same decisions. docs/cascades.md describes the method.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "learn/linear_head.h"

namespace millrace {

struct RecallPromise {
  int label = 0;
  double share = 0;
};

struct CascadeGoal {
  int labels = 0;
  double agreement = 0;
  double risk = 0;  // Of all the promises together.
  std::vector<RecallPromise> recalls;
  uint64_t seed = 0;
};

inline constexpr int kNotAskedYet = -2;
inline constexpr int kNoLabel = -1;  // The large model failed on the row.

class CascadeRows {
 public:
  virtual ~CascadeRows() = default;

  // The proxy's vectors, of rows that have one.
  virtual FeatureRows features(std::span<const uint32_t> rows) const = 0;
  // The large model's labels.
  virtual std::vector<int> ask(std::span<const uint32_t> rows) = 0;

  std::vector<int> known;          // For each row: its label, kNoLabel or kNotAskedYet.
  std::vector<bool> has_features;  // For each row.
};

struct ProxyPick {
  int label = kNoLabel;  // kNoLabel: the row is the large model's.
  float confidence = 0;
};

struct CascadeResult {
  std::vector<ProxyPick> picks;  // For each row.
  LinearHead head;
  int64_t training_rows = 0;
  int64_t audited_rows = 0;
  int64_t audit_disagreements = 0;    // Among the rows that passed.
  int64_t allowed_disagreements = 0;  // What the promise leaves open.
  std::vector<double> recalls;        // An estimate for each label; NaN for one that no row seems to have.
  std::string reason;                 // Why the proxy labels no row, if so.
};

// Whether an audit, and training if there is no head yet, would leave too few rows to be worth it.
bool is_too_small_for_cascade(const CascadeGoal& goal, int64_t rows, bool has_head);

// With a `head`, it trains none.
CascadeResult run_cascade(const CascadeGoal& goal, CascadeRows& rows, LinearHead head);

// The share of a job of `job_rows` like these that would go to the large model. It asks about `most_asked` at most.
double estimate_cascade(const CascadeGoal& goal, CascadeRows& rows, int64_t job_rows, int most_asked);

}  // namespace millrace
