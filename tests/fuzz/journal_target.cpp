// A job's journal, and the job that resumes from it and writes its output.
#include <fmt/format.h>

#include "base/json.h"
#include "fuzz/target.h"
#include "job/job.h"

namespace millrace::fuzz {
namespace {

// No fuzzer guesses a hash, so a line that begins "SUM " gets its checksum, "@JOB@" becomes the job's identity, and
// "@KEY@" the key of its first row.
std::string sealed_journal(std::string_view text, const JobSource& source) {
  Trail trail;
  source.task->trace(0, trail);
  std::string sealed;
  while (!text.empty()) {
    const size_t end = text.find('\n');
    std::string line(text.substr(0, end));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (const size_t mark = line.find("@JOB@"); mark != std::string::npos)
      line.replace(mark, 5, dump_json(source.identity()));
    if (const size_t mark = line.find("@KEY@"); mark != std::string::npos)
      line.replace(mark, 5, trail.needs.at(0).key.question.hex());
    if (line.starts_with("SUM ")) line.replace(0, 3, fmt::format("{:016x}", checksum_of(line.substr(4))));
    sealed.append(line).append(end != std::string_view::npos ? "\n" : "");
  }
  return sealed;
}

void run_journal(std::string_view input) {
  const Parts parts(input);
  JobSpec spec{.model_identity = "{}", .output = fresh_folder() / "out.jsonl"};
  spec.retry_failed = parts.find("retry").has_value();
  spec.prune = parts.find("prune").has_value();
  if (parts.find("table"))
    spec.columns = {
        {.question = {.wanted = Wanted::label, .prompt = PromptTemplate("{custom_id}"), .labels = {{"a"}, {"b"}}},
         .gold = "url"}};
  spec.input.paths = {write_file("in.jsonl", R"({"custom_id": "a", "url": "/v1/completions", "body": {}})"
                                             "\n{\"custom_id\": \"b\"}\n{}\n")};
  write_file("out.jsonl.journal", sealed_journal(parts["journal"], JobSource(spec, JobSource::Models::identified)));

  const RowCounts first = Job(spec).write_output().counts;
  require(first.failed_rows <= first.finished_rows && first.finished_rows <= 3, "the counts add up");
  RowCounts second;
  require(succeeds([&] { second = Job(spec).write_output().counts; }), "a job that opened once opens again");
  require(second.finished_rows == first.finished_rows, "writing the output loses no row");
}

std::vector<std::string> journal_seeds() {
  const auto journal = [](std::string_view identity, std::string_view records, int format = 1) {
    return part("journal", fmt::format("millrace-journal {}\nSUM job {{\"identity\":{},\"input_rows\":3,\"created\":1,"
                                       "\"template_time\":2,\"model_name\":\"m\"}}\n{}",
                                       format, identity, records));
  };
  const std::string_view table = R"(SUM row 1 stop truncated {"output":"a","confidence":0.93}
SUM twin 2 1
SUM row 0 failed whole {"error":"too long","code":"length"}
SUM spent 4.2
SUM output {"digest":"0","errors_digest":"0","errors_name":"e","header_bytes":0,"rows":3,"failed_rows":1,"finished":true}
SUM row 0 st)";
  const std::string_view batch = R"(SUM row 0 length whole {"id":"cmpl-","choices":[]}
0123456789abcdef spent 1
SUM row 1 failed whole {"error":{"message":"m","type":"t","param":null,"code":"invalid_url"}}
SUM row 2 failed whole {"error":{"message":"m","type":"t","param":"p","code":null}}
)";
  const std::string_view answers = R"(SUM answer @KEY@ 0 fail {"tokens":[1,0,1,0],"error":"e","code":"length"}
SUM fresh
SUM answer @KEY@ 0 truncate:0 {"tokens":[9,0,1,0],"text":"a","confidence":0.5,"finish":"length"}
SUM answer 0123456789abcdef0123456789abcdef -16 split:0 {"tokens":[0,0,0,0],"cuts":[1,2],"vector":"AAAAAA==","json":{}}
SUM output {"digest":"0","errors_digest":"0","errors_name":"","header_bytes":0,"rows":3,"failed_rows":1,"finished":true,"held":[0,64]}
SUM delivered
)";
  return {part("table", "") + part("prune", "") + journal("@JOB@", answers, 2),
          part("table", "") + journal("@JOB@", table), journal("@JOB@", batch),
          part("retry", "") + journal("@JOB@", batch),
          part("retry", "") + journal(R"({"model":"1","--max-tokens":5,"--shard":"0/2"})", "")};
}

const Registration kJournal(
    {"journal", run_journal, journal_seeds, {"job/store", "ask/answer.cpp", "job/identity.cpp"}, 100});

}  // namespace
}  // namespace millrace::fuzz
