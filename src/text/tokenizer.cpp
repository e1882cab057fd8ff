#include "text/tokenizer.h"

#include <array>
#include <cctype>
#include <cstdint>
#include <limits>
#include <mutex>
#include <utility>

#include "base/utf8.h"
#include "text/bpe.h"
#include "text/split_pattern.h"
#include "text/token_trie.h"
#include "text/tokenizer_spec.h"
#include "text/unicode.h"
#include "text/unigram.h"
#include "text/word_piece.h"

namespace millrace {

namespace {

std::unique_ptr<const WordEncoder> make_word_encoder(WordModel model) {
  if (model.kind == WordModel::Kind::word_piece) return std::make_unique<WordPiece>(std::move(model));
  if (model.kind == WordModel::Kind::unigram) return std::make_unique<Unigram>(std::move(model));
  return std::make_unique<Bpe>(std::move(model));
}

bool is_bert_punctuation(char32_t code) {
  return code < 0x80 ? std::ispunct(static_cast<int>(code)) != 0
                     : unicode::category(code) == unicode::Category::punctuation;
}

}  // namespace

// A text passes through these stages: added tokens; normalising; added tokens that are looked for after that;
// splitting into words; encoding each word.
struct Tokenizer::State {
  // Whether a control token may be made from the bytes in this range.
  using ControlFilter = std::function<bool(size_t begin, size_t end)>;

  explicit State(TokenizerSpec source) : spec(std::move(source)), words(make_word_encoder(std::move(spec.model))) {
    for (const std::string& pattern : spec.patterns) patterns.emplace_back(pattern);
    for (const AddedToken& token : spec.added) add(token);
    if (!spec.splits_at_spaces && !byte_level) find_joints();
  }

  void add(AddedToken token) {
    // Where normalising puts no space before it, a control token is found just as well in the text as it was
    // written, in which the user's bytes are known exactly.
    const bool prefixed = spec.dummy_prefix == DummyPrefix::always;
    if (!token.normalized || (token.control && !prefixed)) return written_tokens.add(token);
    std::string normalized;
    token.text = (prefixed ? " " : "") + std::string(spec.normalizer.apply(vocabulary.bytes(token.id), normalized));
    normalized_tokens.add(token);
  }

  void find_joints() {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      const std::string_view piece = vocabulary.bytes(token);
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
    std::string_view text = spec.normalizer.apply(written, composed);
    if (!byte_level && spec.word_breaks == WordBreaks::none) {
      if (normalizer_prefixes(text, begin == 0)) spaced += ' ';
      append_without_space_marks(spaced, text);
      text = spaced;
    }
    // A control token that is left for this stage begins with a space, which is the prefix or a byte of the text.
    const auto allows_here = [&](size_t from, size_t to) {
      const bool only_prefixed = spec.normalizer.steps() == 0 && text.size() == written.size() + 1;
      return only_prefixed ? allows_control(begin + from, begin + to - 1) : allows_control(begin, end);
    };
    const auto on_text = [&](size_t from, size_t to) {
      const std::string_view part = text.substr(from, to - from);
      if (spec.word_breaks != WordBreaks::none) return encode_at_breaks(part, begin == 0 && from == 0, tokens);
      if (!pre_tokenizer_prefixes(part, begin == 0 && from == 0)) return encode_words(part, 0, tokens);
      encode_words(std::string(1, ' ').append(part), 0, tokens);
    };
    normalized_tokens.split(text, allows_here, on_text, tokens);
  }

  void encode_at_breaks(std::string_view text, bool is_first, std::vector<Token>& tokens) const {
    const bool isolates = spec.word_breaks == WordBreaks::white_space_and_punctuation;
    std::string word;
    for (size_t begin = 0, end = 0; (begin = unicode::skip_white_space(text, end)) < text.size();) {
      for (end = begin; end < text.size();) {
        const unicode::Decoded character = unicode::decode(text, end);
        const bool stands_alone = isolates && is_bert_punctuation(character.code);
        if (unicode::is_white_space(character.code) || (stands_alone && end > begin)) break;
        end += character.size;
        if (stands_alone) break;
      }
      word.clear();
      const std::string_view written = text.substr(begin, end - begin);
      words->model().marks_spaces() ? append_without_space_marks(word, written) : static_cast<void>(word = written);
      if (pre_tokenizer_prefixes(word, is_first && begin == 0)) word.insert(0, 1, ' ');
      encode_words(word, 0, tokens);
    }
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
    if (pattern == patterns.size())
      return byte_level ? words->encode(text, tokens) : encode_between_spaces(text, tokens);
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
      words->encode(text.substr(begin, i - begin), tokens);
      begin = i;
    }
    words->encode(text.substr(begin), tokens);
  }

  TokenizerSpec spec;  // Its model has moved to `words`.
  bool byte_level = spec.model.byte_level;
  std::unique_ptr<const WordEncoder> words;
  const Vocabulary& vocabulary = words->model().vocabulary;
  AddedTokenFinder written_tokens;
  AddedTokenFinder normalized_tokens;
  std::vector<SplitPattern> patterns;
  std::array<bool, 256> joins_space{};  // Whether some piece has a space after this byte.
  mutable std::once_flag trie_built;
  mutable std::optional<TokenTrie> trie;
};

bool Tokenizer::exists(const FileSource& files) {
  return files("tokenizer.json") || files("tokenizer.model") || files("vocab.txt") ||
         (files("vocab.json") && files("merges.txt"));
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
  std::call_once(state_->trie_built, [&] { state_->trie.emplace(state_->vocabulary); });
  return *state_->trie;
}

void Tokenizer::add_bos_and_eos(std::vector<Token>& tokens) const {
  const TokenizerSpec& spec = state_->spec;
  if (spec.adds_bos && (tokens.empty() || tokens.front() != spec.bos)) tokens.insert(tokens.begin(), *spec.bos);
  if (spec.adds_eos && (tokens.empty() || tokens.back() != spec.eos)) tokens.push_back(*spec.eos);
}

FramedText Tokenizer::frame(std::span<const Token> first, std::optional<std::span<const Token>> second,
                            std::optional<int> limit) const {
  const TokenizerSpec& spec = state_->spec;
  if (second && !spec.pair_frame.empty()) return put_in_frame(spec.pair_frame, first, *second, limit);
  Frame frame;
  if (spec.adds_bos) frame.push_back({.token = *spec.bos});
  frame.push_back({.text = 0});
  if (second) frame.push_back({.text = 1});
  if (spec.adds_eos) frame.push_back({.token = *spec.eos});
  return put_in_frame(frame, first, second.value_or(std::span<const Token>()), limit);
}

std::optional<Token> Tokenizer::bos() const { return state_->spec.bos; }
std::optional<Token> Tokenizer::eos() const { return state_->spec.eos; }
int Tokenizer::size() const { return state_->vocabulary.size(); }
bool Tokenizer::strips_leading_space() const { return state_->spec.strips_leading_space; }

std::string_view Tokenizer::bytes(Token token) const {
  const Vocabulary& vocabulary = state_->vocabulary;
  return vocabulary.contains(token) ? vocabulary.bytes(token) : "";
}

bool Tokenizer::is_special(Token token) const {
  const Vocabulary& vocabulary = state_->vocabulary;
  return vocabulary.contains(token) && vocabulary.kind(token) == Vocabulary::Kind::control;
}

std::optional<Token> Tokenizer::find(std::string_view text) const {
  for (const AddedToken& token : state_->spec.added) {
    if (token.text == text) return token.id;
  }
  const Token token = state_->vocabulary.find(text);
  return token == kAbsentToken ? std::nullopt : std::optional(token);
}

}  // namespace millrace
