// Text to token ids, and each token's bytes. Immutable: every member may be called from any thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "text/frame.h"
#include "text/marked_text.h"

namespace millrace {

class TokenTrie;

// A model's small files by name, as Checkpoint::file gives them. Called only while loading.
using FileSource = std::function<std::optional<Bytes>(const std::string& name)>;

class Tokenizer {
 public:
  // Whether there is a tokenizer.json, a tokenizer.model, a vocab.txt, or a vocab.json with its merges.txt.
  static bool exists(const FileSource& files);

  // Reads the first of those, and tokenizer_config.json. Throws, naming it, for a feature that is not supported.
  explicit Tokenizer(const FileSource& files);
  ~Tokenizer();

  // Plain text: no BOS, and control tokens' spellings stay text. Throws (invalid_request) for invalid UTF-8.
  std::vector<Token> encode(std::string_view text) const;

  // Control tokens are recognised, except where they overlap the user's bytes. No BOS is added.
  std::vector<Token> encode(const MarkedText& text) const;

  // Plain text that goes on from other text, so that no space is put before it.
  std::vector<Token> encode_continuation(std::string_view text) const;
  std::vector<Token> encode_continuation(const MarkedText& text) const;  // Likewise, with added tokens recognised.

  // Puts BOS before and EOS after `tokens` where the tokenizer's files ask for them and they are not there yet.
  void add_bos_and_eos(std::vector<Token>& tokens) const;

  // One text or a pair, within the control tokens that the files ask for. See put_in_frame.
  FramedText frame(std::span<const Token> first, std::optional<std::span<const Token>> second,
                   std::optional<int> limit) const;

  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  int size() const;  // The highest id plus one. A model may have more embedding rows.

  // What the token adds to a text, which may be part of a UTF-8 character. Empty for an id without a token.
  std::string_view bytes(Token token) const;
  bool is_special(Token token) const;                      // A control token.
  std::optional<Token> find(std::string_view text) const;  // The token that spells `text`, as in "<|eot_id|>".

  // Whether encoding puts a space before the text, which decoding takes off again.
  bool strips_leading_space() const;

  const TokenTrie& trie() const;  // Built when it is first wanted.

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace millrace
