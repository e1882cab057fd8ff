// Decides which rows a cheap head may label in place of a large model, with a promise about the result. It knows rows
// only as numbers, and the same rows and seed give the same decisions. docs/cascades.md describes the method.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "learn/landmarks.h"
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

// In rows of the large model. 0 where that is not known, as for a server: then only its rows count.
struct CascadeCosts {
  double proxy_row = 0;
  double multiply = 0;  // One multiplication of the fitting.
};

class CascadeRows {
 public:
  virtual ~CascadeRows() = default;

  // Has the proxy read those of the rows that it has not yet. Returns them without the ones that it failed on.
  virtual std::vector<uint32_t> run_proxy(std::vector<uint32_t> rows) = 0;
  // The proxy's vectors, of rows that it has read.
  virtual FeatureRows features(std::span<const uint32_t> rows) const = 0;
  // The large model's labels.
  virtual std::vector<int> ask(std::span<const uint32_t> rows) = 0;
  // Measured on rows that both models have answered. It must not depend on the clock.
  virtual CascadeCosts costs(std::span<const uint32_t> rows) const = 0;

  std::vector<int> known;       // For each row: its label, kNoLabel or kNotAskedYet.
  bool has_embeddings = false;  // Otherwise the vectors are scores of the labels.
};

struct ProxyPick {
  int label = kNoLabel;  // kNoLabel: the row is the large model's.
  float confidence = 0;
};

struct CascadeHead {
  bool empty() const { return linear.empty(); }

  Landmarks landmarks;
  LinearHead linear;  // On the vectors as the landmarks leave them.
};

// NaN for a label that no row seems to have.
struct RecallEstimate {
  double share = NAN;
  double low = NAN;  // What the audit alone leaves likely, nine times in ten.
  double high = NAN;
};

struct CascadeResult {
  std::vector<ProxyPick> picks;  // For each row.
  CascadeHead head;
  int64_t training_rows = 0;
  int64_t audited_rows = 0;
  int64_t allowed_disagreements = 0;    // What the promise leaves open.
  std::vector<RecallEstimate> recalls;  // For each label.
  std::string reason;                   // Why the proxy labels no row, if so.
};

// Whether an audit, and training if there is no head yet, would leave too few rows to be worth it.
bool is_too_small_for_cascade(const CascadeGoal& goal, int64_t rows, bool has_head);

// With a `head`, it trains none.
CascadeResult run_cascade(const CascadeGoal& goal, CascadeRows& rows, CascadeHead head);

// The share of a job of `job_rows` like these that would go to the large model. It asks about `most_asked` at most.
double estimate_cascade(const CascadeGoal& goal, CascadeRows& rows, int64_t job_rows, int most_asked);

}  // namespace millrace
