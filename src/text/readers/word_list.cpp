// WordPiece's vocab.txt, and what tokenizer_config.json says about BERT's tokenizer.
#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/utf8.h"
#include "text/readers/readers.h"
#include "text/unicode.h"

namespace millrace {
namespace {

// The tokenizer classes that are BERT's under another name, and their model types.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kBertClasses = {
    {{"BertTokenizer", "bert"},
     {"DistilBertTokenizer", "distilbert"},
     {"ElectraTokenizer", "electra"},
     {"MPNetTokenizer", "mpnet"}}};

std::string_view bert_family(const Json& config, const Json& model_config) {
  std::string name = configured_token(config, "tokenizer_class");
  if (name.empty()) name = configured_token(model_config, "tokenizer_class");
  const std::string model_type = configured_token(model_config, "model_type");
  for (const auto& [known, family] : kBertClasses) {
    if (name.empty() ? model_type == family : name.starts_with(known)) return family;
  }
  fail("vocab.txt does not say how text is split, and \"{}\" has no tokenizer like BERT's; add its tokenizer.json",
       name.empty() ? model_type : name);
}

}  // namespace

BertRules configured_bert_rules(const Json& config, BertRules rules, Json strips_accents) {
  // Only these two classes take tokenizer.json as it is.
  const std::string name = configured_token(config, "tokenizer_class");
  if (name != "PreTrainedTokenizerFast" && name != "TokenizersBackend") {
    const auto take = [&](const char* key, bool& rule) {
      if (const Json value = config.value(key, Json()); value.is_boolean()) rule = value;
    };
    take("do_lower_case", rules.lowers);
    take("tokenize_chinese_chars", rules.spaces_ideographs);
    strips_accents = config.value("strip_accents", strips_accents);
  }
  rules.strips_accents = strips_accents.is_null() ? rules.lowers : strips_accents.get<bool>();
  return rules;
}

TokenizerSpec read_word_list(std::string_view text, const Json& config, const Json& model_config) {
  const bool is_mpnet = bert_family(config, model_config) == "mpnet";
  if (!is_valid_utf8(text)) fail("vocab.txt is not UTF-8 text");
  TokenizerSpec spec;
  WordModel& model = spec.model;
  model.kind = WordModel::Kind::word_piece;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    std::string_view piece = text.substr(begin, end - begin);
    if (piece.ends_with('\r')) piece.remove_suffix(1);
    model.vocabulary.set(model.vocabulary.size(), token_bytes(model, piece), Vocabulary::Kind::piece);
    begin = end + 1;
  }
  model.vocabulary.index();

  const auto control = [&](const char* key, const char* usual, bool is_needed = true) {
    std::string spelling = configured_token(config, key);
    if (spelling.empty()) spelling = usual;
    const Token id = model.vocabulary.find(token_bytes(model, spelling));
    if (id != kAbsentToken) spec.added.push_back({.text = spelling, .id = id, .control = true});
    if (id == kAbsentToken && is_needed) fail("vocab.txt lacks the token {}", spelling);
    return id;
  };
  model.unknown = control("unk_token", "[UNK]");
  control("pad_token", is_mpnet ? "<pad>" : "[PAD]", false);
  control("mask_token", is_mpnet ? "<mask>" : "[MASK]", false);
  const Token first = control("cls_token", is_mpnet ? "<s>" : "[CLS]");
  set_bert_frame(first, control("sep_token", is_mpnet ? "</s>" : "[SEP]"), is_mpnet, spec);

  add_bert_steps(configured_bert_rules(config, {}, Json()), spec.normalizer);
  spec.word_breaks = WordBreaks::white_space_and_punctuation;
  spec.dummy_prefix = DummyPrefix::if_missing;
  spec.strips_leading_space = true;
  return spec;
}

}  // namespace millrace
