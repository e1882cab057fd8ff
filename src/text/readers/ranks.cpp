// Llama 3's tokenizer.model, in tiktoken's format. Its control tokens are in tokenizer_config.json.
#include <algorithm>
#include <string>

#include "base/base64.h"
#include "base/error.h"
#include "text/readers/readers.h"

namespace millrace {
namespace {

constexpr size_t kLlama3Ranks = 128000;
constexpr std::string_view kLlama3Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                                            R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

bool looks_like_ranks(std::string_view bytes) { return bytes.substr(0, 6).ends_with("== 0"); }

TokenizerSpec read_ranks(std::string_view text) {
  TokenizerSpec spec;
  WordModel& model = spec.model;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = text.substr(begin, end - begin);
    begin = end + 1;
    if (line.empty()) continue;
    const auto rank = static_cast<uint32_t>(model.ranks.size());
    const std::string bytes = decode_base64(line.substr(0, line.find(' '))).value_or("");
    if (!line.ends_with(' ' + std::to_string(rank)) || bytes.empty()) {
      fail("tokenizer.model: line {} is not a piece in base64 followed by its rank", rank + 1);
    }
    model.vocabulary.set(rank, bytes, Vocabulary::Kind::piece);
    model.ranks.push_back(rank);
  }
  if (model.ranks.size() != kLlama3Ranks) {
    fail(
        "tokenizer.model has {} ranks, so it is not Llama 3's, and such a file does not say how text is split; add "
        "the model's tokenizer.json",
        model.ranks.size());
  }
  model.vocabulary.index();
  model.byte_level = true;
  model.whole_words = true;
  spec.patterns.emplace_back(kLlama3Pattern);
  spec.adds_bos = true;
  return spec;
}

}  // namespace millrace
