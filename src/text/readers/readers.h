// One reader for each of the files that a tokenizer can come in, and what they share.
#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer_spec.h"

namespace millrace {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

TokenizerSpec read_tokenizer_json(std::string_view text, const Json& config);

// All of a tokenizer.json but its model, whose kind `spec` has, and its added tokens.
void read_stages(const Json& root, const Json& config, TokenizerSpec& spec);

// WordPiece's vocab.txt. `config` is the tokenizer's.
TokenizerSpec read_word_list(std::string_view text, const Json& config, const Json& model_config);

// In transformers, tokenizer_config.json overrules tokenizer.json. Null for `strips_accents` means: if it lowers.
BertRules configured_bert_rules(const Json& config, BertRules rules, Json strips_accents);

void set_bert_frame(Token first, Token separator, bool like_roberta, TokenizerSpec& spec);

// What the vocabulary holds for a token that the files spell so.
std::string token_bytes(const WordModel& model, std::string_view spelling);

TokenizerSpec read_sentencepiece(std::string_view bytes);

// Llama 3's tokenizer.model: lines of a piece in base64 and its rank.
bool looks_like_ranks(std::string_view bytes);
TokenizerSpec read_ranks(std::string_view text);

// vocab.json and merges.txt, whose way of splitting only the tokenizer's class tells.
TokenizerSpec read_vocab_and_merges(std::string_view vocab, std::string_view merges, std::string_view tokenizer_class);

// An entry of tokenizer.json's "added_tokens" or of tokenizer_config.json's "added_tokens_decoder".
AddedToken read_added_token(const Json& entry, Token id);

// Of a piece such as "<0x0A>"; -1 for any other.
int fallback_byte(std::string_view piece);

}  // namespace millrace
