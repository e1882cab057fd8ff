// What a journal says of its job and of the outputs that were written, in formats 1 and 2 alike.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "job/store/cascade_record.h"

namespace millrace {

// What would otherwise differ between the runs of one job.
struct JobStamp {
  int64_t created = 0;        // Unix time.
  int64_t template_time = 0;  // See template_clock().
  std::string model_name;

  bool operator==(const JobStamp&) const = default;
};

struct JobRecord {
  std::string identity;  // A JSON object: see identity.h.
  int64_t input_rows = 0;
  JobStamp stamp;

  bool operator==(const JobRecord&) const = default;
};

struct OutputFacts {
  std::string digest;
  std::string errors_digest;
  std::string errors_name;  // Empty if there is no errors file.
  uint64_t header_bytes = 0;
  int64_t rows = 0;
  int64_t failed_rows = 0;
  bool is_finished = false;
  bool keeps_formulas = false;  // --no-escape-formulas

  bool operator==(const OutputFacts&) const = default;
};

// Written just before the output appears, so that the job can tell its own files from anybody else's.
struct OutputRecord {
  OutputFacts facts;
  std::vector<OffsetRange> held;  // The answers whose records start within these are the output's successful ones.

  // These follow from the record's place.
  std::string identity;
  uint64_t floor = 0;  // Where the last `fresh` record before it is.
  uint64_t offset = 0;
  bool is_delivered = false;
};

struct JournalHistory {
  // Returns whether `record` is a sound one of those that hold no answer.
  bool take(std::string_view record, uint64_t offset);

  // The last with that key between two offsets, or null.
  const CascadeRecord* cascade(const std::string& key, uint64_t floor, uint64_t ceiling) const;

  std::optional<JobRecord> job;
  std::vector<CascadeRecord> cascades;
  std::vector<OutputRecord> outputs;
  double seconds_spent = 0;
  uint64_t floor = 0;              // Answers before this are not used.
  bool is_fresh_run_open = false;  // No finished output has been delivered since.
};

std::string job_record(const JobRecord& job);
std::string output_record(const OutputFacts& facts, const std::vector<OffsetRange>& held);
std::string spent_record(double seconds);
inline constexpr std::string_view kDeliveredRecord = "delivered";
inline constexpr std::string_view kFreshRecord = "fresh";

}  // namespace millrace
