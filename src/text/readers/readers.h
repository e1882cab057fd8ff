// One reader for each of the files that a tokenizer can come in, and what they share.
#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer_spec.h"

namespace millrace {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

TokenizerSpec read_tokenizer_json(std::string_view text);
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
