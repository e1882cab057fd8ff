#include "ask/question_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/log.h"
#include "base/names.h"
#include "base/utf8.h"
#include "engine/pooled.h"
#include "grammar/grammar.h"
#include "io/text_file.h"

namespace millrace {
namespace {

struct QuestionKind {
  std::string_view flag;
  std::string_view reason;
  std::vector<std::string_view> unfit;
};

const std::array<QuestionKind, 4> kQuestionKinds = {{
    {"--labels",
     "which are scored and not generated",
     {"--schema", "--regex", "--embed", "--top-p", "--stop", "--ignore-eos", "--stop-on-repetition"}},
    {"--embed",
     "which uses no chat template and generates nothing",
     {"--schema", "--regex", "--system", "--gold", "--top-p", "--stop", "--ignore-eos", "--stop-on-repetition",
      "--thinking", "--examples", "--chunk", "--pair", "--runner-up", "--chat-template", "--chat-template-kwargs"}},
    {"--schema", "which decides where the answer ends", {"--regex", "--stop", "--ignore-eos", "--stop-on-repetition"}},
    {"--regex", "which decides where the answer ends", {"--stop", "--ignore-eos", "--stop-on-repetition"}},
}};

std::string unescape_stop(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t escape = text[at] == '\\' && at + 1 < text.size() ? std::string_view("nt\\").find(text[at + 1]) : 3;
    plain += escape < 3 ? "\n\t\\"[escape] : text[at];
    at += escape < 3 ? 1 : 0;
  }
  return plain;
}

int read_thinking(const std::string& text) {
  if (text == "off" || text == "false") return 0;
  if (text == "on" || text == "true") return kUsualThinkingTokens;
  int tokens = -1;
  if (text.find_first_not_of("0123456789") == text.npos) read_flag_value(text, tokens);
  if (tokens < 0) fail_usage("expected off, on or a number of tokens, got \"{}\"", text);
  return tokens;
}

void refuse_contradictions(const Flags& flags, const Question& question) {
  for (const QuestionKind& kind : kQuestionKinds) {
    for (const std::string_view other : kind.unfit) {
      if (flags.given(kind.flag) && flags.has(other.substr(2)) && flags.given(other)) {
        fail_usage("{} cannot go with {}, {}", other, kind.flag, kind.reason);
      }
    }
  }
  if (question.wanted != Wanted::vector) flags.refuse({"--pooling", "--dimensions"}, "needs --embed");
  if (question.greedy_labels)
    flags.refuse({"--runner-up"}, "cannot go with --label-search greedy, which scores one label");
  if (question.wanted != Wanted::label) flags.refuse({"--label-search"}, "needs --labels");
  if (!question.generates() && question.samples()) {
    fail_usage("--temperature cannot go with --labels or --embed, which sample nothing");
  }
  if (std::ranges::count(question.stop, "") > 0) fail_usage("--stop needs some text");
  if (question.top_p == 0) fail_usage("--top-p must be above 0");
  if (question.top_p && !question.samples()) log_info("note: --top-p has no effect until --temperature is above 0.");
}

std::string read_named_file(const std::string& name, std::string_view flag, QuestionSettings& settings) {
  try {
    return read_small_text_file(settings.files_read.emplace_back(settings.folder / name));
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", flag, error.what()), error.kind());
  }
}

std::string read_schema(QuestionSettings& settings) {
  const std::string& given = settings.schema;
  const bool is_inline = trim_spaces(given).starts_with('{');
  const std::string name = is_inline ? "--schema" : given.substr(given.starts_with('@') ? 1 : 0);
  std::string text = is_inline ? given : read_named_file(name, "--schema", settings);
  try {
    parse_json(text, name);
    check_constraint({.source = text});
  } catch (const Error& error) {
    fail("--schema: {}", error.what());
  }
  return text;
}

// A description that the model never sees would be lost.
void show_labels(Question& question) {
  const std::string list = list_labels(question.labels);
  const bool is_shown = question.prompt.has("labels") || question.system.value_or("").find("{labels}") != list.npos;
  if (has_descriptions(question.labels) && !is_shown) question.prompt.append("\n\n" + list);
  question.prompt.fix("labels", list);
}

}  // namespace

void add_question_flags(Flags& flags, QuestionSettings& settings) {
  Question& question = settings.plain;
  flags.add("--prompt TEXT|@FILE", settings.prompt,
            "The user's turn for each row; {column} stands for the row's value");
  flags.add("--system TEXT|@FILE", question.system, "The system prompt");
  flags.add("--labels A,B,C|@FILE", settings.labels,
            "Classify: pick the likeliest label. {labels} in the prompt lists them");
  flags
      .add_action(
          "--label-search NAME", [&](const std::string& name) { question.greedy_labels = name == "greedy"; },
          "greedy is quicker with many labels, and may miss the likeliest")
      .one_of({"exact", "greedy"});
  flags.add("--runner-up", question.shows_runner_up,
            "Also give the second label, and how likely the model is to write any label");
  flags.add("--schema FILE", settings.schema,
            "Extract: hold the answer to this JSON Schema. {schema} in the prompt shows it");
  flags.add("--regex PATTERN", question.regex, "Hold the whole answer to this regular expression");
  flags.add("--embed", settings.embed, "Give the vector of the prompt's text");
  flags.add("--dimensions N", question.dimensions, "Keep only the first N values of a vector").at_least(1);
  flags.add("--prompt-name NAME", question.prompt_name,
            "Put this one of an embedding model's own prompts before the text");
  flags.add("--pair TEXT|@FILE", settings.pair, "A second text, for a reranker or a classifier of pairs");
  flags
      .add_action(
          "--pooling NAME", [&](const std::string& name) { question.pooling = parse_pooling(name); },
          "Which hidden states make an embedding (default: the model's own)")
      .one_of({"last", "mean", "cls"});
  flags.add("--max-tokens N", question.max_tokens, "The answer's limit (default: 1,024, or what the context leaves)")
      .at_least(1);
  flags.add("--temperature X", question.temperature, "Default: 0").between(0, 100);
  flags.add("--top-p X", question.top_p, "Default: the model's").between(0, 1);
  flags.add("--stop TEXT", question.stop, R"(End the answer before this text; \n and \t are escapes. May be repeated)");
  flags.add("--stop-on-repetition", question.stop_on_repetition, "End an answer that only repeats itself");
  flags.add("--ignore-eos", question.ignore_eos, "Always write up to the token limit, for benchmarks");
  flags.add_action(
      "--thinking off|on|TOKENS", [&](const std::string& text) { question.thinking_tokens = read_thinking(text); },
      "Let a reasoning model think before it answers (default: off)");
  flags.add("--truncate COLUMN", settings.truncate, "Shorten this column of a row that is too long");
  flags.add("--adapter NAME", question.adapter, "Answer with this one of --lora-modules");
}

std::span<const std::string_view> flags_unfit_for(std::string_view kind) {
  const auto* found = std::ranges::find(kQuestionKinds, kind, &QuestionKind::flag);
  return found != kQuestionKinds.end() ? std::span(found->unfit) : std::span<const std::string_view>();
}

std::string read_text_setting(const std::string& value, std::string_view flag, QuestionSettings& settings) {
  if (!settings.is_literal && value.starts_with('@')) {
    return read_named_file(value.substr(1), flag, settings);
  }
  if (!is_valid_utf8(value)) fail_usage("{} is not valid UTF-8", flag);
  std::error_code no_path;
  if (!settings.is_literal && std::filesystem::is_regular_file(settings.folder / value, no_path)) {
    fail_usage("{0} {1} would use the file's name as the text. To read the file, write {0} @{1}", flag, value);
  }
  return value;
}

Question make_question(const Flags& flags, QuestionSettings& settings) {
  Question question = settings.plain;
  question.wanted = flags.given("--labels")   ? Wanted::label
                    : settings.embed          ? Wanted::vector
                    : flags.given("--schema") ? Wanted::object
                                              : Wanted::text;
  refuse_contradictions(flags, question);
  if (!question.generates()) question.max_tokens.reset();
  question.prompt = PromptTemplate(read_text_setting(settings.prompt, "--prompt", settings));
  if (question.prompt.source().empty()) fail_usage("--prompt is empty");
  if (flags.given("--pair")) question.pair.emplace(read_text_setting(settings.pair, "--pair", settings), "--pair");
  if (question.system) question.system = read_text_setting(*question.system, "--system", settings);
  if (question.wanted == Wanted::object) question.schema = read_schema(settings);
  if (flags.given("--regex")) {
    if (question.regex.empty()) fail_usage("--regex is empty");
    check_constraint({Constraint::Kind::regex, question.regex});
  }
  if (question.wanted == Wanted::label) {
    question.labels = parse_labels(read_text_setting(settings.labels, "--labels", settings));
    show_labels(question);
  }
  if (!settings.is_literal) std::ranges::transform(question.stop, question.stop.begin(), unescape_stop);
  if (!settings.truncate.empty()) question.overflow = Overflow::truncate;
  return question;
}

std::vector<size_t> placeholders_named(const Question& question, std::string_view name) {
  const std::vector<std::string> names = question.placeholders();
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) found.push_back(i);
  }
  if (found.empty()) fail_usage("the prompt does not use {{{}}}, which is to be shortened", name);
  return found;
}

}  // namespace millrace
