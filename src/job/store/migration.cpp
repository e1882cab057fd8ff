#include "job/store/migration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "job/identity.h"
#include "job/store/answer_store.h"

namespace millrace {
namespace {

struct OldJournal {
  JournalHistory history;
  std::vector<uint64_t> results;  // For each row of the input, the offset of its record, or 0.
};

OldJournal read_old_journal(Journal& journal, RowNumber input_rows) {
  OldJournal old{.results = std::vector<uint64_t>(input_rows)};
  const int64_t damaged = journal.replay([&](std::string_view record, uint64_t offset) {
    std::string_view fields = record;
    const std::string_view kind = take_word(fields);
    if (kind != "row" && kind != "twin") return old.history.take(record, offset);
    const auto take_row = [&](int64_t& row) { return take_number(fields, row) && row >= 0 && row < input_rows; };
    int64_t row = 0;
    int64_t original = 0;
    if (take_row(row) && (kind == "row" || take_row(original)))
      old.results[row] = kind == "row" ? offset : old.results[original];
    return true;
  });
  if (damaged > 0) log_warning("{} records of the journal are damaged; their rows are done again.", damaged);
  return old;
}

Error read_old_error(const Json& result) {
  const bool is_response = result.at("error").is_object();
  const Json& details = is_response ? result["error"] : result;
  const auto text = [&](const char* key) {
    return details.value(key, Json()).is_null() ? "" : details[key].get<std::string>();
  };
  std::string message = text(is_response ? "message" : "error");
  if (message.ends_with(kRetryAdvice)) message.resize(message.size() - kRetryAdvice.size());
  return Error(message, ErrorKind::invalid_request, text("param"), text("code"));
}

// "row N OUTCOME INPUT JSON"
Answer read_old_result(std::string_view record, const JobSpec& spec) {
  take_word(record);
  take_word(record);
  const std::string_view outcome = take_word(record);
  Answer answer{.finish = outcome == "length"       ? FinishReason::length
                          : outcome == "repetition" ? FinishReason::repetition
                                                    : FinishReason::stop,
                .truncated = take_word(record) == "truncated"};
  const Json result = parse_json(record, "a result in the journal");
  if (outcome == "failed") {
    answer.error = read_old_error(result);
  } else if (!spec.is_table()) {
    if (!result.is_object()) fail("a result in the journal is not a response");
    answer.value = JsonText{std::string(record)};
  } else if (const Wanted wanted = spec.columns.front().question.wanted; wanted == Wanted::vector) {
    answer.value = result.at("output").get<std::vector<float>>();
  } else if (wanted == Wanted::object) {
    if (!result.contains("output")) fail("a result in the journal has no output");
    answer.value = JsonText{std::string(split_json_object(record).find("output"))};
  } else {
    answer.value = result.at("output").get<std::string>();
    if (wanted == Wanted::label) answer.confidence = result.at("confidence").get<double>();
  }
  return answer;
}

// The job as it was then. These settings may differ now, as answers are kept by content.
JobSpec spec_as_before(JobSpec spec, const Json& before) {
  const Json limit = before.value("--max-tokens", Json());
  const Json truncated = before.value("--truncate", Json());
  spec.batch.calls.max_tokens =
      limit.is_number_integer() && limit > 0 && limit <= INT32_MAX ? std::optional(limit.get<int>()) : std::nullopt;
  for (ColumnSpec& column : spec.columns) {
    column.question.max_tokens = spec.batch.calls.max_tokens;
    column.question.overflow = truncated.is_string() ? Overflow::truncate : Overflow::fail;
    column.shortened = truncated.is_string() ? truncated.get<std::string>() : "";
    column.reduce.reset();
  }
  return spec;
}

std::vector<std::string> what_differs(const JobRecord& job, Json& before, const JobSource& source) {
  constexpr std::string_view kMayDiffer[] = {"input",    "--deterministic", "--max-tokens", "--truncate", "--chunk",
                                             "--reduce", "--limit",         "--sample",     "--shard"};
  const Json& now = source.identity();
  if (before.value("--pooling", Json()) == "last" && now.value("--pooling", Json()).is_null())
    before["--pooling"] = nullptr;  // It was the default.
  std::vector<std::string> changes = identity_changes(before, now, kMayDiffer);
  const std::optional<Digest> rows = source.input.digest_in_format_1(job.input_rows);
  if (!rows || before.value("input", Json()) != digest_json(*rows)) changes.emplace_back("the input");
  if (job.input_rows == source.input.rows()) before["input"] = now["input"];
  return changes;
}

void rewrite_old_journal(Journal& journal, const OldJournal& old, const Json& before, const JobSource& source) {
  const JobSpec spec = spec_as_before(source.spec, before);
  const std::unique_ptr<JobTask> task = make_task(spec, source.input, source.input.rows());
  task->identify(source.identity());
  journal.rewrite([&](const Journal::Add& add) {
    JobRecord job = *old.history.job;
    job.identity = dump_json(before);
    add(job_record(job));
    AnswerSet answers;
    AnswerSet successes;
    std::set<Digest> added;
    for (RowNumber row = 0; row < old.results.size(); ++row) {
      Trail trail;
      if (old.results[row] != 0) task->trace(row, trail);
      if (trail.needs.empty() || !added.insert(trail.needs.front().key.question).second) continue;
      try {
        const Answer answer = read_old_result(journal.read(old.results[row]), spec);
        const uint64_t offset = add(answer_record(trail.needs.front().key, answer));
        answers.insert(offset);
        if (!answer.error) successes.insert(offset);
      } catch (const Json::exception&) {
        fail("{} has a result for {} that is not of this kind of job", journal.path().string(),
             source.input.place(row));
      }
    }
    add(spent_record(old.history.seconds_spent));
    for (const OutputRecord& output : old.history.outputs) {
      add(output_record(output.facts, successes.ranges_within(answers)));
      add(kDeliveredRecord);
    }
  });
}

}  // namespace

void migrate_journal(Journal& journal, const JobSource& source) {
  const OldJournal old = read_old_journal(journal, source.input.rows());
  const bool has_results = std::ranges::any_of(old.results, std::identity()) || !old.history.outputs.empty();
  Json before = parse_json(old.history.job ? old.history.job->identity : "{}", "the journal");
  const std::vector<std::string> changes = old.history.job
                                               ? what_differs(*old.history.job, before, source)
                                               : std::vector<std::string>{"its record of the job is damaged"};
  if (changes.empty()) return rewrite_old_journal(journal, old, before, source);
  if (has_results && !source.spec.overwrite) {
    fail(
        "{} is from Millrace 0.1, and belongs to a job that differs from this one. What changed: {}. Run that job once "
        "as it was, after which its answers serve any job; or choose another output, or give --overwrite.",
        journal.path().string(), fmt::join(changes, "; "));
  }
  journal.set_aside();
}

}  // namespace millrace
