// The part of RequestParser that reads requests for vectors, classes and scores.
#include <climits>

#include "base/json.h"
#include "engine/pooled.h"
#include "openai/fields.h"
#include "openai/parameters.h"
#include "openai/request_parser.h"

namespace millrace {
namespace {

std::optional<int> read_cut(Fields& body) {
  const std::optional<int> kept = body.integer("truncate_prompt_tokens", -1, INT_MAX);
  if (kept == 0) body.refuse("truncate_prompt_tokens", "must be -1, or at least 1");
  return kept == -1 ? INT_MAX : kept;
}

// vLLM has had several names for each side of a pair.
std::vector<std::string> read_texts(Fields& body, std::initializer_list<const char*> names) {
  const auto* given = std::ranges::find_if(names, [&](const char* name) { return body.any(name) != nullptr; });
  const char* name = given != names.end() ? *given : *names.begin();
  std::vector<std::string> texts;
  for (const Json* text : list_prompts(body, name, 1)) {
    if (!text->is_string()) body.refuse(name, "must be a string or an array of strings");
    texts.push_back(*text);
  }
  return texts;
}

}  // namespace

void RequestParser::read_embeddings(Fields& body, Call& call) const {
  const bool classifies = call.format.endpoint == Endpoint::classify;
  PooledInput settings{.cut_to = read_cut(body)};
  if (const std::string* name = body.string("prompt_name")) settings.prompt_name = *name;
  if (classifies) {
    call.format.labels = engine_.info().pooling.labels;
  } else {
    if (const std::string* encoding = body.string("encoding_format")) {
      if (*encoding != "float" && *encoding != "base64") body.refuse("encoding_format", "must be float or base64");
      call.format.base64 = *encoding == "base64";
    }
    settings.dimensions = body.integer("dimensions", 1, INT_MAX);
    const std::string* pooling = body.string("pooling");
    settings.pooling = pooling != nullptr ? parse_pooling(*pooling) : options_.pooling;
    if (pooling != nullptr && !settings.pooling) body.refuse("pooling", "must be last, mean or cls");
  }
  body.only("add_special_tokens", "true");
  const PooledUse use = classifies ? PooledUse::classes : PooledUse::vector;
  for (const Json* input : list_prompts(body, "input", 1)) {
    const auto* text = input->get_ptr<const std::string*>();
    if (text != nullptr ? text->empty() : input->empty()) body.refuse("input", "holds an empty text");
    if (text != nullptr) settings.text = *text;
    PooledRequest made =
        text != nullptr
            ? make_pooled_request(engine_, use, settings)
            : make_pooled_request(engine_, use, settings, read_token_ids(*input, "input", engine_.info().vocab_size));
    call.requests.push_back(std::move(made.request));
    call.format.is_truncated |= made.truncated;
  }
}

void RequestParser::read_pairs(Fields& body, Call& call) const {
  const bool ranks = call.format.endpoint == Endpoint::rerank;
  const std::vector<std::string> queries =
      ranks ? read_texts(body, {"query"}) : read_texts(body, {"text_1", "queries", "data_1"});
  std::vector<std::string> documents =
      ranks ? read_texts(body, {"documents"}) : read_texts(body, {"text_2", "documents", "items", "data_2"});
  if (queries.size() > 1 && (ranks || queries.size() != documents.size()))
    body.refuse(ranks ? "query" : "text_1",
                ranks ? "must be one text" : "must be one text, or one for each of 'text_2'");
  PooledInput input{.cut_to = read_cut(body)};
  for (size_t i = 0; i < documents.size(); ++i) {
    input.text = queries[std::min(i, queries.size() - 1)];
    input.pair = documents[i];
    PooledRequest made = make_pooled_request(engine_, PooledUse::score, input);
    call.requests.push_back(std::move(made.request));
    call.format.is_truncated |= made.truncated;
  }
  if (!ranks) return;
  call.format.most_results = body.integer("top_n", 0, INT_MAX).value_or(0);
  if (body.boolean("return_documents").value_or(true)) call.prompt_texts = std::move(documents);
}

}  // namespace millrace
