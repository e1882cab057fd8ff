// What a journal says of a column's cascade. The last record with a key holds.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "learn/cascade.h"

namespace millrace {

using OffsetRange = std::pair<uint64_t, uint64_t>;  // From the first, up to but not including the second.

struct StoredHead {
  std::vector<float> weights;
  std::vector<float> landmarks;  // Empty for a head on the vectors as they are.
};

struct CascadeRecord {
  std::string key;
  // While rows are being decided: where the journal ended when that began. Later answers are the cascade's own doing.
  std::optional<uint64_t> begun_at;
  std::vector<OffsetRange> verdicts;  // Those outside these ranges were never completed, or are void.
  int64_t rows = 0;                   // That have one.
  int64_t allowed_disagreements = 0;
  int audits = 0;
  std::shared_ptr<const StoredHead> head;  // Null until there is one. It is large, so a key's records share it.
  int64_t head_rows = 0;                   // Of the job that it was trained on.

  // Of the last rows that were decided.
  int64_t training_rows = 0;
  int64_t audited_rows = 0;
  std::vector<RecallEstimate> recalls;
  std::string reason;

  uint64_t offset = 0;  // Follows from the record's place.
};

// A record without a head stands for one with that of the last before it.
std::string cascade_record(const CascadeRecord& record, bool with_head);
CascadeRecord read_cascade_record(const Json& record);  // Throws.

}  // namespace millrace
