// A job's journal, and the job that resumes from it and writes its output.
#include <fmt/format.h>

#include "base/json.h"
#include "fuzz/target.h"
#include "job/identity.h"
#include "job/job.h"
#include "job/journal.h"

namespace millrace::fuzz {
namespace {

// No fuzzer guesses a hash, so a line that begins "SUM " gets its checksum, and "@JOB@" becomes the job's identity.
std::string sealed_journal(std::string_view text, const std::string& identity) {
  std::string sealed;
  while (!text.empty()) {
    const size_t end = text.find('\n');
    std::string line(text.substr(0, end));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (const size_t mark = line.find("@JOB@"); mark != std::string::npos) line.replace(mark, 5, identity);
    if (line.starts_with("SUM ")) line.replace(0, 3, fmt::format("{:016x}", checksum_of(line.substr(4))));
    sealed.append(line).append(end != std::string_view::npos ? "\n" : "");
  }
  return sealed;
}

void run_journal(std::string_view input) {
  const Parts parts(input);
  JobSpec spec{.engine_identity = "{}", .output = fresh_folder() / "out.jsonl"};
  spec.retry_failed = parts.find("retry").has_value();
  if (parts.find("table")) spec.table = TableSpec{.prompt = "{custom_id}", .labels = {"a", "b"}, .gold_column = "url"};
  spec.input = write_file("in.jsonl", "{\"custom_id\": \"a\", \"url\": \"a\"}\n{\"custom_id\": \"b\"}\n{}\n");
  const Json identity = job_identity(spec, Input(spec.input, {}).digest(), Json::object());
  write_file("out.jsonl.journal", sealed_journal(parts["journal"], dump_json(identity)));

  const JobSummary first = Job(spec).write_output();
  require(first.failed_rows <= first.finished_rows && first.finished_rows <= 3, "the counts add up");
  JobSummary second;
  require(succeeds([&] { second = Job(spec).write_output(); }), "a job that opened once opens again");
  require(second.finished_rows == first.finished_rows, "writing the output loses no row");
}

std::vector<std::string> journal_seeds() {
  const auto journal = [](std::string_view identity, std::string_view records) {
    return part("journal", fmt::format("millrace-journal 1\nSUM job {{\"identity\":{},\"input_rows\":3,\"created\":1,"
                                       "\"template_time\":2,\"model_name\":\"m\"}}\n{}",
                                       identity, records));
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
  return {part("table", "") + journal("@JOB@", table), journal("@JOB@", batch),
          part("retry", "") + journal("@JOB@", batch),
          part("retry", "") + journal(R"({"model":"1","--max-tokens":5,"--shard":"0/2"})", "")};
}

const Registration kJournal({"journal", run_journal, journal_seeds, {"job/journal.cpp", "job/identity.cpp"}, 100});

}  // namespace
}  // namespace millrace::fuzz
