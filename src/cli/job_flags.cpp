#include "cli/job_flags.h"

#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "job/table/prompt_template.h"
#include "table/text_file.h"

namespace millrace {
namespace {

// The table's flags as they were typed. Files are read only once the usage is known to be right.
struct TableFlags {
  TableSpec table;
  std::string labels;
  std::filesystem::path schema;
  bool keeps_formulas = false;
};

std::string text_or_file(const std::string& value, std::string_view flag) {
  if (value.starts_with('@')) return read_small_text_file(value.substr(1));
  if (!is_valid_utf8(value)) fail_usage("{} is not valid UTF-8", flag);
  return value;
}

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

void refuse_contradictions(const Flags& flags, const TableSpec& table) {
  if (flags.given("--labels")) {
    flags.refuse({"--schema", "--embed", "--top-p", "--stop", "--ignore-eos", "--stop-on-repetition"},
                 "cannot go with --labels, which are scored and not generated");
  }
  if (flags.given("--embed")) {
    flags.refuse({"--schema", "--system", "--gold", "--top-p", "--stop", "--ignore-eos", "--stop-on-repetition",
                  "--chat-template", "--chat-template-kwargs"},
                 "cannot go with --embed, which uses no chat template and generates nothing");
  } else {
    flags.refuse({"--pooling"}, "needs --embed");
  }
  if (flags.given("--schema")) {
    flags.refuse({"--stop", "--ignore-eos", "--stop-on-repetition"},
                 "cannot go with --schema, which decides where the answer ends");
  }
  if ((flags.given("--labels") || table.embed) && table.temperature != 0) {
    fail_usage("--temperature cannot go with --labels or --embed, which sample nothing");
  }
  for (const std::string& stop : table.stop) {
    if (stop.empty()) fail_usage("--stop needs some text");
  }
  if (table.top_p == 0) fail_usage("--top-p must be above 0");
  if (table.top_p && table.temperature == 0) log_info("note: --top-p has no effect until --temperature is above 0.");
}

TableSpec complete_table(const Flags& flags, const TableFlags& given) {
  refuse_contradictions(flags, given.table);
  TableSpec table = given.table;
  table.escape_formulas = !given.keeps_formulas;
  table.prompt = text_or_file(table.prompt, "--prompt");
  if (table.prompt.empty()) fail_usage("--prompt is empty");
  if (table.system) table.system = text_or_file(*table.system, "--system");
  if (flags.given("--labels")) table.labels = parse_labels(text_or_file(given.labels, "--labels"));
  if (flags.given("--schema")) {
    const std::string name = given.schema.string();
    table.schema = read_small_text_file(name.starts_with('@') ? name.substr(1) : name);
    parse_json(table.schema, name);
  }
  return table;
}

void add_table_flags(Flags& flags, TableFlags& given, JobSpec& spec) {
  TableSpec& table = given.table;
  flags.add("--prompt TEXT|@FILE", table.prompt, "The user's turn for each row; {column} stands for the row's value");
  flags.add("--system TEXT|@FILE", table.system, "The system prompt");
  flags.add("--labels A,B,C|@FILE", given.labels,
            "Classify: pick the likeliest label. {labels} in the prompt lists them");
  flags.add("--schema FILE", given.schema, "Extract: hold the answer to this JSON Schema");
  flags.add("--embed", table.embed, "Give the unit vector of the prompt's text");
  const auto set_pooling = [&spec](const std::string& name) {
    spec.pooling = name == "mean" ? Pooling::mean : Pooling::last;
  };
  flags.add_action("--pooling NAME", set_pooling, "Which hidden states make an embedding").one_of({"last", "mean"});
  flags.add("--max-tokens N", spec.max_tokens, "The answer's limit (default: 1,024, or what the context leaves)")
      .at_least(1);
  flags.add("--temperature X", table.temperature, "Default: 0").between(0, 100);
  flags.add("--top-p X", table.top_p, "Default: the model's").between(0, 1);
  flags.add("--stop TEXT", table.stop, "End the answer before this text; may be repeated");
  flags.add("--stop-on-repetition", table.stop_on_repetition, "End an answer that only repeats itself");
  flags.add("--ignore-eos", table.ignore_eos, "Always write up to the token limit, for benchmarks");
  flags.add("--truncate COLUMN", table.truncate_column, "Shorten this column of a row that is too long");
  flags.add("--gold COLUMN", table.gold_column, "Report accuracy against this column");
  flags.add_action(
      "--delimiter CHARACTER", [&table](const std::string& text) { table.delimiter = read_delimiter(text); },
      "The input's delimiter (default: found from its header)");
  flags.add("--no-escape-formulas", given.keeps_formulas,
            "Put no ' before a CSV or TSV cell that looks like a formula");
}

}  // namespace

void add_job_flags(Flags& flags, JobSpec& spec) {
  flags.add("--encoding NAME", spec.encoding,
            "The input's encoding, as iconv names it (default: found from its bytes)");
  flags.add("--limit N", spec.selection.limit, "Only the first N rows").at_least(1);
  flags.add("--sample N", spec.selection.sample, "Only N random rows, by --seed").at_least(1);
  flags.add_action(
      "--shard I/N", [&spec](const std::string& text) { spec.selection.shard = read_shard(text); },
      "Only part I of N, from 0; `millrace join` puts the outputs together");

  const auto given = std::make_shared<TableFlags>();
  const std::string outer_group = flags.group("Tables");
  add_table_flags(flags, *given, spec);
  flags.group(outer_group);
  flags.add_check([&flags, &spec, given] {
    if (flags.given("--prompt")) {
      spec.table = complete_table(flags, *given);
      return;
    }
    flags.refuse(
        {"--system", "--labels", "--schema", "--embed", "--temperature", "--top-p", "--stop", "--stop-on-repetition",
         "--ignore-eos", "--truncate", "--gold", "--delimiter", "--no-escape-formulas"},
        "is for tables and needs --prompt; in a batch file each request has its own settings");
  });
}

}  // namespace millrace
