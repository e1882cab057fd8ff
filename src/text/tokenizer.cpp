#include "text/tokenizer.h"

#include <array>
#include <cstdint>
#include <limits>
#include <mutex>
#include <utility>

#include "base/utf8.h"
#include "text/split_pattern.h"
#include "text/token_trie.h"
#include "text/tokenizer_spec.h"
#include "text/unicode.h"

namespace millrace {

// A text passes through these stages: added tokens; normalising; added tokens that are looked for after that;
// splitting into words; byte-pair encoding.
struct Tokenizer::State {
  // Whether a control token may be made from the bytes in this range.
  using ControlFilter = std::function<bool(size_t begin, size_t end)>;

  explicit State(TokenizerSpec source) : spec(std::move(source)), bpe(std::move(spec.model)) {
    for (const std::string& pattern : spec.patterns) patterns.emplace_back(pattern);
    for (const AddedToken& token : spec.added) add(token);
    if (!spec.splits_at_spaces && !byte_level) find_joints();
  }

  void add(AddedToken token) {
    // Where normalising puts no space before it, a control token is found just as well in the text as it was
    // written, in which the user's bytes are known exactly.
    const bool prefixed = spec.dummy_prefix == DummyPrefix::always;
    if (!token.normalized || (token.control && !prefixed)) return written_tokens.add(token);
    token.text = (prefixed ? " " : "") + std::string(bpe.vocabulary().bytes(token.id));
    normalized_tokens.add(token);
  }

  void find_joints() {
    for (Token token = 0; token < bpe.vocabulary().size(); ++token) {
      const std::string_view piece = bpe.vocabulary().bytes(token);
      for (size_t i = 1; i < piece.size(); ++i) {
        if (piece[i] == ' ') joins_space[static_cast<uint8_t>(piece[i - 1])] = true;
      }
    }
  }

  std::vector<Token> encode(std::string_view text, const ControlFilter& allows_control) const {
    if (!is_valid_utf8(text)) fail_request("", "the text is not valid UTF-8");
    if (text.size() > std::numeric_limits<int32_t>::max()) fail_request("", "the text is longer than 2 GiB");
    std::vector<Token> tokens;
    tokens.reserve(text.size() / 4 + 8);
    const auto on_stretch = [&](size_t begin, size_t end) { encode_stretch(text, begin, end, allows_control, tokens); };
    written_tokens.split(text, allows_control, on_stretch, tokens);
    return tokens;
  }

  void encode_stretch(std::string_view whole, size_t begin, size_t end, const ControlFilter& allows_control,
                      std::vector<Token>& tokens) const {
    const std::string_view written = whole.substr(begin, end - begin);
    std::string composed;
    std::string spaced;
    std::string_view text = spec.nfc ? unicode::to_nfc(written, composed) : written;
    if (!byte_level) {
      if (normalizer_prefixes(text, begin == 0)) spaced += ' ';
      append_without_space_marks(spaced, text);
      text = spaced;
    }
    // A control token that is left for this stage begins with a space, which is the prefix or a byte of the text.
    const auto allows_here = [&](size_t from, size_t to) {
      const bool only_prefixed = !spec.nfc && text.size() == written.size() + 1;
      return only_prefixed ? allows_control(begin + from, begin + to - 1) : allows_control(begin, end);
    };
    const auto on_text = [&](size_t from, size_t to) {
      const std::string_view part = text.substr(from, to - from);
      if (!pre_tokenizer_prefixes(part, begin == 0 && from == 0)) return encode_words(part, 0, tokens);
      encode_words(std::string(1, ' ').append(part), 0, tokens);
    };
    normalized_tokens.split(text, allows_here, on_text, tokens);
  }

  bool normalizer_prefixes(std::string_view text, bool is_first) const {
    if (spec.dummy_prefix != DummyPrefix::first_or_if_missing) return spec.dummy_prefix == DummyPrefix::always;
    return is_first || !(text.starts_with(' ') || text.starts_with(kSpaceMark));
  }

  bool pre_tokenizer_prefixes(std::string_view text, bool is_first) const {
    return !text.starts_with(' ') && (spec.dummy_prefix == DummyPrefix::if_missing ||
                                      (spec.dummy_prefix == DummyPrefix::first_if_missing && is_first));
  }

  void encode_words(std::string_view text, size_t pattern, std::vector<Token>& tokens) const {
    if (pattern == patterns.size()) return byte_level ? bpe.encode(text, tokens) : encode_between_spaces(text, tokens);
    for (size_t position = 0; position < text.size();) {
      const auto [begin, end] = patterns[pattern].find(text, position);
      if (begin > position) encode_words(text.substr(position, begin - position), pattern + 1, tokens);
      if (end > begin) encode_words(text.substr(begin, end - begin), pattern + 1, tokens);
      position = end;
    }
  }

  // SentencePiece merges over a whole text. Cutting it where no piece could reach across gives the same tokens.
  void encode_between_spaces(std::string_view text, std::vector<Token>& tokens) const {
    size_t begin = 0;
    for (size_t i = 1; i < text.size(); ++i) {
      if (text[i] != ' ' || joins_space[static_cast<uint8_t>(text[i - 1])]) continue;
      bpe.encode(text.substr(begin, i - begin), tokens);
      begin = i;
    }
    bpe.encode(text.substr(begin), tokens);
  }

  TokenizerSpec spec;  // Its model has moved to `bpe`.
  bool byte_level = spec.model.byte_level;
  Bpe bpe;
  AddedTokenFinder written_tokens;
  AddedTokenFinder normalized_tokens;
  std::vector<SplitPattern> patterns;
  std::array<bool, 256> joins_space{};  // Whether some piece has a space after this byte.
  mutable std::once_flag trie_built;
  mutable std::optional<TokenTrie> trie;
};

bool Tokenizer::exists(const FileSource& files) {
  return files("tokenizer.json") || files("tokenizer.model") || (files("vocab.json") && files("merges.txt"));
}

Tokenizer::Tokenizer(const FileSource& files) : state_(std::make_unique<State>(read_tokenizer(files))) {}

Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  return state_->encode(text, [](size_t /*begin*/, size_t /*end*/) { return false; });
}

std::vector<Token> Tokenizer::encode(const MarkedText& text) const {
  return state_->encode(text.text(), [&](size_t begin, size_t end) { return !text.has_user_bytes(begin, end); });
}

std::vector<Token> Tokenizer::encode_continuation(std::string_view text) const {
  MILLRACE_CHECK(is_valid_utf8(text));
  std::vector<Token> tokens;
  if (!text.empty()) state_->encode_words(text, 0, tokens);
  return tokens;
}

std::vector<Token> Tokenizer::encode_continuation(const MarkedText& text) const {
  std::vector<Token> tokens;
  const auto allows_control = [&](size_t begin, size_t end) { return !text.has_user_bytes(begin, end); };
  const auto on_stretch = [&](size_t begin, size_t end) {
    const std::string_view stretch = std::string_view(text.text()).substr(begin, end - begin);
    const auto on_text = [&](size_t from, size_t to) {
      state_->encode_words(stretch.substr(from, to - from), 0, tokens);
    };
    state_->normalized_tokens.split(stretch, [](size_t /*from*/, size_t /*to*/) { return false; }, on_text, tokens);
  };
  state_->written_tokens.split(text.text(), allows_control, on_stretch, tokens);
  return tokens;
}

const TokenTrie& Tokenizer::trie() const {
  std::call_once(state_->trie_built, [&] { state_->trie.emplace(state_->bpe.vocabulary()); });
  return *state_->trie;
}

void Tokenizer::add_bos_and_eos(std::vector<Token>& tokens) const {
  const TokenizerSpec& spec = state_->spec;
  if (spec.adds_bos && (tokens.empty() || tokens.front() != spec.bos)) tokens.insert(tokens.begin(), *spec.bos);
  if (spec.adds_eos && (tokens.empty() || tokens.back() != spec.eos)) tokens.push_back(*spec.eos);
}

std::optional<Token> Tokenizer::bos() const { return state_->spec.bos; }
std::optional<Token> Tokenizer::eos() const { return state_->spec.eos; }
int Tokenizer::size() const { return state_->bpe.vocabulary().size(); }
bool Tokenizer::strips_leading_space() const { return state_->spec.strips_leading_space; }

std::string_view Tokenizer::bytes(Token token) const {
  const Vocabulary& vocabulary = state_->bpe.vocabulary();
  return vocabulary.contains(token) ? vocabulary.bytes(token) : "";
}

bool Tokenizer::is_special(Token token) const {
  const Vocabulary& vocabulary = state_->bpe.vocabulary();
  return vocabulary.contains(token) && vocabulary.kind(token) == Vocabulary::Kind::control;
}

std::optional<Token> Tokenizer::find(std::string_view text) const {
  for (const AddedToken& token : state_->spec.added) {
    if (token.text == text) return token.id;
  }
  const Token token = state_->bpe.vocabulary().find(text);
  return token == kAbsentToken ? std::nullopt : std::optional(token);
}

}  // namespace millrace
