#include "job/settings/job_flags.h"

#include <utility>

#include "base/log.h"
#include "job/settings/job_file.h"

namespace millrace {
namespace {

Shard read_shard(const std::string& text) {
  const size_t slash = text.find('/');
  Shard shard{.index = -1};
  if (slash != std::string::npos) {
    read_flag_value(text.substr(0, slash), shard.index);
    read_flag_value(text.substr(slash + 1), shard.count);
  }
  if (shard.index < 0 || shard.index >= shard.count) fail_usage("expected I/N with I from 0 to N-1, got \"{}\"", text);
  return shard;
}

char read_delimiter(const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text.size() != 1 || text.find_first_of("\" \r\n") == 0)
    fail_usage("expected one character or \"tab\", got \"{}\"", text);
  return text.front();
}

}  // namespace

void JobFlags::declare(Flags& flags, std::string input_help) {
  InputOptions& input = spec.input;
  flags.add("-i,--input-file,--input FILE", input.paths, std::move(input_help)).reads();
  flags.add("--encoding NAME", input.encoding,
            "The input's encoding, as iconv names it (default: UTF-8, or its byte order mark's)");
  flags.add("--limit N", spec.selection.limit, "Only the first N rows").at_least(1);
  flags.add("--sample N", spec.selection.sample, "Only N random rows, by --seed").at_least(1);
  flags.add_action(
      "--shard I/N", [this](const std::string& text) { spec.selection.shard = read_shard(text); },
      "Only part I of N, from 0; `millrace join` puts the outputs together");

  const std::string outer_group = flags.group("Tables");
  flags.add("--job FILE", job_file_, "Several questions about each row, from a YAML file").reads();
  flags.add("--literal", is_literal_, "").hidden();  // For a job that a program wrote.
  add_column_flags(flags, column_);
  flags.add_action(
      "--delimiter CHARACTER", [&input](const std::string& text) { input.delimiter = read_delimiter(text); },
      "The input's delimiter (default: found from its header)");
  flags.add("--no-header", input.no_header, "The input has no header: its columns are 1, 2 and so on");
  flags.add("--trust-quotes", input.trust_quotes, "A quoted cell is one cell, even if its lines look like rows");
  flags.add("--sheet NAME", input.sheet, "The sheet to read, of a workbook that has several");
  flags.add("--documents", input.documents, "Each input file is a row, with the columns path and text");
  flags.add("--source-column NAME", input.source_column, "Add a column with the name of each row's file");
  const auto keep = [this](const std::string& name) {
    if (!spec.keep) spec.keep.emplace();
    if (!name.empty()) spec.keep->push_back(name);
  };
  flags.add_action("--keep COLUMN", keep, "Only these of the input's columns go to the output").comma_separated();
  flags.add("--no-escape-formulas", keeps_formulas_, "Put no ' before a CSV or TSV cell that looks like a formula");
  flags.group(outer_group);
}

void JobFlags::complete(Flags& flags, bool runs) {
  const Question& given = column_.question.plain;
  spec.batch.calls.max_tokens = given.max_tokens;
  spec.batch.calls.pooling = given.pooling;
  spec.files_read = flags.files_read();
  if (flags.given("--job")) {
    flags.refuse({"--prompt"}, "cannot go with --job, whose columns have their own");
    read_job_file(job_file_, {flags, runs ? spec.model.engine.model : "", runs, is_literal_}, spec);
  } else if (flags.given("--prompt")) {
    ColumnSpec& column = spec.columns.emplace_back(ColumnSpec{.model = spec.model});
    complete_column(flags, column_, column);
    if (runs && given.max_tokens && !column.question.generates())
      log_info("note: --max-tokens has no effect: nothing is generated for --labels or --embed.");
    spec.files_read.insert(spec.files_read.end(), column_.question.files_read.begin(),
                           column_.question.files_read.end());
  } else {
    for (const std::string& name : flags.given_in("Tables")) {
      if (name == "--max-tokens" || name == "--pooling") continue;
      fail_usage("{} is for tables and needs --prompt or --job; in a batch file each request has its own settings",
                 name);
    }
  }
  spec.escape_formulas = !keeps_formulas_;
}

}  // namespace millrace
