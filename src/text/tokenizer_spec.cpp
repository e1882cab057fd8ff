#include "text/tokenizer_spec.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "base/json.h"
#include "text/readers/readers.h"

namespace millrace {
namespace {

using AddedTokensById = std::map<Token, AddedToken>;

std::string token_spelling(const Json& token) {
  const Json text = token.is_object() ? token.value("content", Json("")) : token;
  if (token.is_object() && !text.is_string()) fail("the \"content\" of a token in the model's files is not a string");
  return text.is_string() ? text.get<std::string>() : "";
}

TokenizerSpec read_vocabulary_file(const FileSource& files, const Json& config) {
  if (const auto file = files("tokenizer.json")) return read_tokenizer_json(without_byte_order_mark(*file), config);
  if (const auto file = files("tokenizer.model")) {
    if (looks_like_ranks(file->text())) return read_ranks(file->text());
    TokenizerSpec spec = read_sentencepiece(file->text());
    if (config.value("add_prefix_space", Json()) == false) {
      spec.dummy_prefix = DummyPrefix::never;
      spec.strips_leading_space = false;
    }
    return spec;
  }
  if (const auto file = files("vocab.txt"))
    return read_word_list(without_byte_order_mark(*file), config, read_config(files, "config.json"));
  const auto vocab = files("vocab.json");
  const auto merges = files("merges.txt");
  if (!vocab || !merges) {
    fail(
        "the model has no tokenizer: it needs a tokenizer.json, a tokenizer.model, a vocab.txt, or a vocab.json and a "
        "merges.txt");
  }
  if (config.value("add_prefix_space", Json()) == true) {
    fail("tokenizer_config.json: add_prefix_space is not supported for byte-level tokenizers");
  }
  return read_vocab_and_merges(without_byte_order_mark(*vocab), without_byte_order_mark(*merges),
                               config.value("tokenizer_class", ""));
}

AddedTokensById collect_added_tokens(const FileSource& files, const Json& config, const TokenizerSpec& spec) {
  AddedTokensById added;
  const Json oldest = read_config(files, "added_tokens.json");
  for (const auto& [text, number] : oldest.items()) {
    const Token id = read_token_id(number, "added_tokens.json");
    added[id] = {.text = text, .id = id};
  }
  for (const AddedToken& token : spec.added) added[token.id] = token;
  const Json listed = config.value("added_tokens_decoder", Json::object());
  for (const auto& [key, entry] : listed.items()) {
    Token id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    AddedToken token = read_added_token(entry, id);
    if (const auto known = added.find(token.id); known != added.end() && known->second.text == token.text) {
      token.control |= known->second.control;
      token.normalized |= known->second.normalized && !token.control;
    }
    added[token.id] = std::move(token);
  }
  // Phi-3's files do not mark SentencePiece's own end of text as special, yet an HTML tag must not become it.
  for (auto& [id, token] : added) token.control |= token.text == "</s>";
  return added;
}

// A token that the config names is a control token, whatever the vocabulary says.
std::optional<Token> make_control(const std::string& text, const WordModel& model, AddedTokensById& added) {
  if (text.empty()) return std::nullopt;
  for (auto& [id, token] : added) {
    if (token.text != text) continue;
    token.control = true;
    return id;
  }
  const Token id = model.vocabulary.find(token_bytes(model, text));
  if (id == kAbsentToken) {
    fail("tokenizer_config.json names the token {}, which the vocabulary lacks: the files are of different models",
         text);
  }
  added[id] = {.text = text, .id = id, .control = true};
  return id;
}

void apply_config(const FileSource& files, const Json& config, TokenizerSpec& spec) {
  AddedTokensById added = collect_added_tokens(files, config, spec);
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : config.value(key, Json::array())) make_control(token_spelling(token), spec.model, added);
  }
  const auto configure = [&](const std::string& name, std::optional<Token>& token, bool& adds) {
    const auto named = make_control(configured_token(config, name), spec.model, added);
    if (named && !(token && adds)) token = named;  // What the vocabulary's own file adds stays as it is.
    if (const Json flag = config.value("add_" + name, Json()); flag.is_boolean()) adds = flag;
    adds = adds && token.has_value();
  };
  if (!spec.has_bert_frame) {
    configure("bos_token", spec.bos, spec.adds_bos);
    configure("eos_token", spec.eos, spec.adds_eos);
  }

  spec.added.clear();
  for (auto& [id, token] : added) spec.added.push_back(std::move(token));
}

void enter_added_tokens(TokenizerSpec& spec) {
  Vocabulary& vocabulary = spec.model.vocabulary;
  for (const AddedToken& token : spec.added) {
    std::string bytes = spec.model.byte_level ? token.text : "";
    if (!spec.model.byte_level) append_without_space_marks(bytes, token.text);
    vocabulary.set(token.id, bytes, token.control ? Vocabulary::Kind::control : Vocabulary::Kind::literal);
  }
  for (const std::optional<Token> token : {spec.bos, spec.eos}) {
    if (token && !vocabulary.contains(*token)) fail("the tokenizer's BOS or EOS id {} has no token", *token);
  }
}

// Gemma's files leave out a fallback byte for which there is an ordinary piece.
void complete_fallback_bytes(WordModel& model) {
  for (size_t byte = 0; byte < model.fallback_bytes.size(); ++byte) {
    Token& token = model.fallback_bytes[byte];
    if (token == kAbsentToken) token = model.vocabulary.find(std::string(1, static_cast<char>(byte)));
    if (token == kAbsentToken) fail("the tokenizer falls back on bytes but has no token for the byte {}", byte);
  }
}

}  // namespace

std::string_view without_byte_order_mark(const Bytes& file) {
  return file.text().substr(file.text().starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

void append_without_space_marks(std::string& out, std::string_view text) {
  for (size_t mark = 0; (mark = text.find(kSpaceMark)) != std::string_view::npos;) {
    out.append(text.substr(0, mark)).push_back(' ');
    text.remove_prefix(mark + kSpaceMark.size());
  }
  out += text;
}

std::string token_bytes(const WordModel& model, std::string_view spelling) {
  if (model.kind != WordModel::Kind::word_piece) return std::string(spelling);
  return spelling.size() > 2 && spelling.starts_with("##") ? std::string(spelling.substr(2))
                                                           : " " + std::string(spelling);
}

int fallback_byte(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return -1;
  uint8_t byte = 0;
  return std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5] ? byte : -1;
}

Token read_token_id(const Json& id, std::string_view where) {
  // Asked for a Token directly, the library would wrap or round the number into some other token's id.
  if (!id.is_number_integer() || id.get<double>() != id.get<Token>()) {
    fail("{}: {} is not a token's id", where, dump_json(id).substr(0, 40));
  }
  return id.get<Token>();
}

AddedToken read_added_token(const Json& entry, Token id) {
  const std::string text = entry.at("content");
  if (entry.value("single_word", false)) fail("the added token {} has single_word, which is not supported", text);
  return {.text = text,
          .id = id,
          .control = entry.value("special", false),
          .strip_left = entry.value("lstrip", false),
          .strip_right = entry.value("rstrip", false),
          .normalized = entry.value("normalized", false)};
}

Json read_config(const FileSource& files, const std::string& name) {
  const auto file = files(name);
  Json config = file ? parse_json(without_byte_order_mark(*file), name) : Json::object();
  if (!config.is_object()) fail("{} does not hold a JSON object", name);
  return config;
}

Json read_tokenizer_config(const FileSource& files) {
  Json config = read_config(files, "tokenizer_config.json");
  const Json older = read_config(files, "special_tokens_map.json");
  for (const auto& [key, value] : older.items()) {
    if (!config.contains(key)) config[key] = value;
  }
  return config;
}

std::string configured_token(const Json& config, const std::string& key) {
  return token_spelling(config.value(key, Json()));
}

TokenizerSpec read_tokenizer(const FileSource& files) {
  try {
    const Json config = read_tokenizer_config(files);
    TokenizerSpec spec = read_vocabulary_file(files, config);
    complete_fallback_bytes(spec.model);
    apply_config(files, config, spec);
    enter_added_tokens(spec);
    return spec;
  } catch (const Json::exception& error) {
    fail("the tokenizer's files are not laid out as expected: {}", error.what());
  }
}

}  // namespace millrace
