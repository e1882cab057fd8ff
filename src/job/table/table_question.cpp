#include "job/table/table_question.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "engine/engine_view.h"
#include "grammar/grammar.h"
#include "openai/logprobs.h"
#include "openai/response.h"
#include "table/column_names.h"
#include "table/json_text.h"
#include "text/text_model.h"

namespace millrace {

TableQuestion::TableQuestion(const JobSpec& spec, const PromptTemplate& prompt, std::vector<size_t> shortened,
                             const EngineView& engine, const JobStamp& stamp)
    : spec_(spec),
      prompt_(prompt),
      shortened_(std::move(shortened)),
      text_(engine.text()),
      template_time_(stamp.template_time),
      adapter_(adapter_index(spec.engine, spec.adapter)),
      context_(engine.info().max_model_len) {
  const TableSpec& table = *spec.table;
  if (!text_) fail("--prompt needs a tokenizer, and {} has none", spec.engine.model);
  if (!table.embed && !engine.info().can_generate)
    fail("{} has no output head: it can only --embed", spec.engine.model);
  if (prompt.names().empty()) log_warning("the prompt holds no {{column}}, so every row gets the same prompt.");
  if (table.system) system_ = with_labels_listed(*table.system, table.labels);
  if (table.embed) {
    task_ = Embed{spec.pooling};
  } else if (!table.labels.empty()) {
    ask_for_label();
  } else {
    ask_for_text(engine);
  }

  // This also finds a template that takes no system message, or a model that has no template.
  const std::vector<Token> bare = encode(std::vector<std::string>(prompt.names().size(), "x"));
  if (room_left(bare) < needed_room_) {
    fail(
        "no row can fit: the prompt's own text takes {} tokens and the answer {}, and the context holds {}. Shorten "
        "the prompt, lower --max-tokens or raise --max-model-len.",
        bare.size(), needed_room_, context_);
  }
  if (!spec.max_tokens) wanted_room_ = std::max(needed_room_, std::min(wanted_room_, room_left(bare) / 4));
}

void TableQuestion::ask_for_label() {
  std::vector<std::vector<Token>> labels;
  std::map<std::vector<Token>, std::string_view> seen;
  for (const std::string& label : spec_.table->labels) {
    labels.push_back(text_->encode_label(label));
    if (const auto [other, is_new] = seen.emplace(labels.back(), label); !is_new) {
      fail_usage("the labels \"{}\" and \"{}\" are the same to this model's tokenizer", other->second, label);
    }
    needed_room_ = wanted_room_ = std::max(needed_room_, static_cast<int>(labels.back().size()));
  }
  task_ = Choose{std::make_shared<const std::vector<std::vector<Token>>>(std::move(labels))};
}

void TableQuestion::ask_for_text(const EngineView& engine) {
  const TableSpec& table = *spec_.table;
  Generate generate;
  generate.sampling = engine.info().default_sampling;
  generate.sampling.temperature = table.temperature;
  generate.sampling.top_p = table.top_p.value_or(generate.sampling.top_p);
  generate.stop = table.stop;
  generate.ignore_eos = table.ignore_eos;
  generate.stop_on_repetition = table.stop_on_repetition;
  if (!table.schema.empty()) generate.grammar = Grammar::from_schema(parse_json(table.schema, "--schema"), text_);
  task_ = std::move(generate);
  needed_room_ = spec_.max_tokens.value_or(1);
  wanted_room_ = spec_.max_tokens.value_or(kDefaultTableTokens);
}

PreparedRow TableQuestion::prepare(std::vector<std::string> values, RowNumber row) const {
  PreparedRow prepared;
  Request request{.prompt = encode(values), .task = task_, .adapter = adapter_, .number = row};
  if (room_left(request.prompt) < wanted_room_ && !shortened_.empty()) {
    prepared.truncated = shorten_to_fit(values, request.prompt);
  }
  if (room_left(request.prompt) < needed_room_) {
    throw Error(fmt::format("the row is too long: its prompt has {} tokens, the answer needs {}, and the context holds "
                            "{}. {}",
                            request.prompt.size(), needed_room_, context_,
                            shortened_.empty() ? "--truncate COLUMN shortens such rows."
                                               : "Even emptying the --truncate column does not make it fit."),
                ErrorKind::invalid_request, "", "context_length_exceeded");
  }
  if (auto* generate = std::get_if<Generate>(&request.task)) {
    generate->max_tokens = spec_.max_tokens.value_or(std::min(kDefaultTableTokens, room_left(request.prompt)));
  }
  prepared.call.format.text = text_;
  prepared.call.requests.push_back(std::move(request));
  return prepared;
}

RowResult TableQuestion::conclude(const PreparedRow& row, const CallResult& answer) const {
  const TableSpec& table = *spec_.table;
  const Event& event = answer.choices().front();
  RowResult result{.outcome = Outcome::stop, .truncated = row.truncated};
  if (!table.labels.empty()) {
    result.json = fmt::format(R"({{"output":{},"confidence":{}}})", json_string(table.labels.at(event.label)),
                              dump_json(shortest_decimal(event.confidence)));
    return result;
  }
  std::string output;
  if (table.embed) {
    output = dump_json(embedding_numbers(event.embedding));
  } else if (!table.schema.empty()) {
    require_whole_json(event);
    output = on_one_line(trim_spaces(event.text));
  } else {
    output = json_string(event.text);
    if (event.finish == FinishReason::length) result.outcome = Outcome::length;
    if (event.finish == FinishReason::repetition) result.outcome = Outcome::repetition;
  }
  result.json = fmt::format(R"({{"output":{}}})", output);
  return result;
}

std::vector<Token> TableQuestion::encode(std::span<const std::string> values) const {
  std::string text = prompt_.fill(values);
  if (spec_.table->embed) return text_->encode_document(text);
  Json messages = Json::array();
  const auto add_message = [&](const char* role, std::string content) {
    Json& message = messages.emplace_back();
    message["role"] = role;
    message["content"] = std::move(content);
  };
  if (system_) add_message("system", *system_);
  add_message("user", std::move(text));
  const bool is_constrained = !spec_.table->labels.empty() || !spec_.table->schema.empty();
  return text_->encode_chat(messages, {.disable_thinking = is_constrained, .now = template_time_});
}

// Keeps the longest start of the column that fits. Cutting text, not tokens, leaves the template and the rest of the
// prompt whole. Returns false, and changes no token, if even an empty column would not fit.
bool TableQuestion::shorten_to_fit(std::vector<std::string>& values, std::vector<Token>& tokens) const {
  const std::string whole = values[shortened_.front()];
  const auto fits = [&](size_t bytes) {
    while (bytes > 0 && (whole[bytes] & 0xC0) == 0x80) --bytes;
    for (const size_t placeholder : shortened_) values[placeholder] = whole.substr(0, bytes);
    std::vector<Token> trial = encode(values);
    if (room_left(trial) < wanted_room_) return false;
    tokens = std::move(trial);
    return true;
  };
  if (!fits(0)) return false;
  // Doubling first keeps the work in proportion to the context, however large the value is.
  size_t low = 0;
  size_t high = std::min<size_t>(whole.size(), size_t{2} * context_);
  while (high < whole.size() && fits(high)) high = std::min(whole.size(), 2 * (low = high));
  while (high - low > 1) {
    const size_t middle = (low + high) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return true;
}

}  // namespace millrace
