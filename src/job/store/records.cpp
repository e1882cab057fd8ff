#include "job/store/records.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "base/json.h"
#include "base/version.h"
#include "job/store/journal.h"

namespace millrace {
namespace {

int64_t integer_in(const Json& record, const char* key, int64_t least = 0, int64_t most = INT64_MAX) {
  const Json& value = record.at(key);
  if (!value.is_number_integer() || value.get<int64_t>() < least || value.get<int64_t>() > most)
    fail("{} is out of range", key);
  return value.get<int64_t>();
}

JobRecord read_job_record(const Json& record) {
  if (!record.at("identity").is_object()) fail("the identity is not an object");
  return {dump_json(record.at("identity")),
          integer_in(record, "input_rows", 0, INT32_MAX),
          {integer_in(record, "created", INT64_MIN), integer_in(record, "template_time", INT64_MIN),
           record.at("model_name").get<std::string>()}};
}

OutputRecord read_output_record(const Json& record) {
  OutputRecord output{{record.at("digest").get<std::string>(), record.at("errors_digest").get<std::string>(),
                       record.at("errors_name").get<std::string>(),
                       static_cast<uint64_t>(integer_in(record, "header_bytes")),
                       integer_in(record, "rows", 0, INT32_MAX), integer_in(record, "failed_rows", 0, INT32_MAX),
                       record.at("finished").get<bool>(), record.value("keeps_formulas", false)}};
  const auto bounds = record.value("held", std::vector<uint64_t>());
  for (size_t i = 0; i + 1 < bounds.size(); i += 2) output.held.emplace_back(bounds[i], bounds[i + 1]);
  if (!std::ranges::is_sorted(bounds)) fail("the ranges are out of order");
  return output;
}

}  // namespace

bool JournalHistory::take(std::string_view record, uint64_t offset) {
  const std::string_view kind = take_word(record);
  try {
    if (kind == "job") {
      job = read_job_record(parse_json(record, "a record"));
    } else if (kind == "output") {
      OutputRecord& output = outputs.emplace_back(read_output_record(parse_json(record, "a record")));
      output.identity = job ? job->identity : "{}";
      output.floor = floor;
      output.offset = offset;
    } else if (kind == "cascade") {
      CascadeRecord read = read_cascade_record(parse_json(record, "a record"));
      if (const CascadeRecord* last = cascade(read.key, floor, offset); last != nullptr && !read.head)
        read.head = last->head;
      cascades.emplace_back(std::move(read)).offset = offset;
    } else if (kind == kDeliveredRecord && !outputs.empty()) {
      outputs.back().is_delivered = true;
      is_fresh_run_open &= !outputs.back().facts.is_finished;
    } else if (kind == kFreshRecord) {
      floor = offset;
      is_fresh_run_open = true;
    } else {
      double seconds = -1;
      std::from_chars(record.data(), record.data() + record.size(), seconds);
      if (kind != "spent" || !(seconds >= 0 && seconds < 1e12)) return false;
      seconds_spent = seconds;
    }
  } catch (const std::exception&) {
    return false;
  }
  return true;
}

const CascadeRecord* JournalHistory::cascade(const std::string& key, uint64_t floor, uint64_t ceiling) const {
  const auto found = std::find_if(cascades.rbegin(), cascades.rend(), [&](const CascadeRecord& record) {
    return record.offset >= floor && record.offset < ceiling && record.key == key;
  });
  return found != cascades.rend() ? &*found : nullptr;
}

std::string job_record(const JobRecord& job) {
  return "job " + dump_json({{"identity", parse_json(job.identity, "a job's identity")},
                             {"input_rows", job.input_rows},
                             {"created", job.stamp.created},
                             {"template_time", job.stamp.template_time},
                             {"model_name", job.stamp.model_name},
                             {"written_by", version()}});
}

std::string output_record(const OutputFacts& facts, const std::vector<OffsetRange>& held) {
  Json record = {{"digest", facts.digest},
                 {"errors_digest", facts.errors_digest},
                 {"errors_name", facts.errors_name},
                 {"header_bytes", facts.header_bytes},
                 {"rows", facts.rows},
                 {"failed_rows", facts.failed_rows},
                 {"finished", facts.is_finished}};
  if (facts.keeps_formulas) record["keeps_formulas"] = true;
  Json& bounds = record["held"] = Json::array();
  for (const auto& [first, end] : held) {
    bounds.push_back(first);
    bounds.push_back(end);
  }
  return "output " + dump_json(record);
}

std::string spent_record(double seconds) { return fmt::format("spent {:.1f}", seconds); }

}  // namespace millrace
