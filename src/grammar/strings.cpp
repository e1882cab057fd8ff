// The inside of a JSON string: UTF-8 and escapes become characters, which are counted and fed to the pattern.
// A byte is refused as soon as no character that begins so would leave a way to finish.
#include <algorithm>
#include <bit>
#include <cctype>
#include <string_view>

#include "grammar/frame.h"

namespace millrace::grammar {
namespace {

constexpr char32_t kHighSurrogates = 0xD800, kLowSurrogates = 0xDC00, kPastSurrogates = 0xE000, kAstral = 0x10000;

// Of a character that is partly read, in Frame::detail.
struct Partial {
  uint32_t bits = 0;
  uint16_t read = 0;  // Bytes; for an escape, those after its first "\u".
  uint16_t size = 0;  // Of a UTF-8 sequence.
};

class StringReader {
 public:
  StringReader(const StringShape& shape, Frame& frame) : shape_(shape), frame_(frame) {}

  bool read(uint8_t byte) {
    const auto partial = std::bit_cast<Partial>(frame_.detail);
    switch (frame_.phase) {
      case Phase::inside:
        return read_first(byte);
      case Phase::backslash:
        return read_escape_letter(byte);
      case Phase::escape:
        return read_escape(partial, byte);
      case Phase::character:
        return (byte & 0xC0) == 0x80 && read_utf8({partial.bits << 6 | (byte & 0x3F), partial.read, partial.size});
      default:
        if (--frame_.detail == 0) frame_.phase = Phase::inside;
        return (byte & 0xC0) == 0x80;
    }
  }

 private:
  // Whether some character from `low` up to `high` may come next.
  bool allows(char32_t low, char32_t high) const {
    high = std::min(high, kCodeLimit);
    if (low >= high || frame_.left.most == 0 || (low >= kHighSurrogates && high <= kPastSurrogates)) return false;
    if (!shape_.pattern) return true;
    const Dfa& dfa = *shape_.pattern;
    const Counts left = one_fewer(frame_.left);
    for (size_t i = dfa.interval_of(low); i < dfa.interval_starts.size() && dfa.interval_starts[i] < high; ++i) {
      if (dfa.can_finish(dfa.follow_interval(frame_.place, i), left.least, left.most)) return true;
    }
    return false;
  }

  bool allows(char32_t code) const { return allows(code, code + 1); }

  bool take(char32_t code) {
    if (!allows(code)) return false;
    if (shape_.pattern) frame_.place = shape_.pattern->follow(frame_.place, code);
    frame_.left = one_fewer(frame_.left);
    return enter(Phase::inside, {});
  }

  bool enter(Phase phase, Partial partial) {
    frame_.phase = phase;
    frame_.detail = std::bit_cast<uint64_t>(partial);
    return true;
  }

  char32_t escape_limit() const { return shape_.plain_only ? 0x20 : kCodeLimit; }

  bool read_first(uint8_t byte) {
    if (shape_.is_bare && byte < 0x80) return take(byte);
    if (byte == '\\') return (allows(0, escape_limit()) || allows('"') || allows('\\')) && enter(Phase::backslash, {});
    if (byte < 0x80) return byte >= 0x20 && take(byte);
    const auto size = static_cast<uint16_t>(std::countl_one(byte));
    return size >= 2 && size <= 4 && read_utf8({byte & (0x7FU >> size), 0, size});
  }

  bool read_utf8(Partial partial) {
    constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, kAstral};
    const int missing = partial.size - ++partial.read;
    const char32_t low = partial.bits << 6 * missing;
    const char32_t high = (partial.bits + 1) << 6 * missing;
    if (!allows(std::max(low, kSmallest[partial.size]), high)) return false;
    const bool all_valid =
        low >= kSmallest[partial.size] && high <= kCodeLimit && (high <= kHighSurrogates || low >= kPastSurrogates);
    if (!all_valid || (shape_.pattern && shape_.pattern->interval_of(low) != shape_.pattern->interval_of(high - 1))) {
      return enter(Phase::character, partial);
    }
    take(low);
    if (missing > 0) frame_.phase = Phase::rest;
    frame_.detail = missing;
    return true;
  }

  bool read_escape_letter(uint8_t byte) {
    if (byte == 'u') return allows(0, escape_limit()) && enter(Phase::escape, {});
    const size_t index = std::string_view("\"\\bfnrt/").find(static_cast<char>(byte));
    return index != std::string_view::npos && !(byte == '/' && shape_.plain_only) && take("\"\\\b\f\n\r\t/"[index]);
  }

  // Four digits, and after a high surrogate "\u" and four more.
  bool read_escape(Partial partial, uint8_t byte) {
    const int index = partial.read++;
    if (index == 4 || index == 5) return (index == 4 ? byte == '\\' : byte == 'u') && enter(Phase::escape, partial);
    if (std::isxdigit(byte) == 0) return false;
    partial.bits = partial.bits << 4 | (byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10);

    const int missing = (index < 4 ? 4 : 10) - partial.read;
    const uint32_t units = partial.bits << 4 * missing;
    const char32_t low = units & 0xFFFF;
    const char32_t high = low + (1U << 4 * missing);
    const auto astral = [](char32_t surrogate) { return kAstral + ((surrogate - kHighSurrogates) << 10); };
    if (index > 5) {
      if (high <= kLowSurrogates || low >= kPastSurrogates) return false;
      const char32_t base = astral(units >> 16) - kLowSurrogates;
      if (missing == 0) return take(base + low);
      return allows(base + std::max(low, kLowSurrogates), base + std::min(high, kPastSurrogates)) &&
             enter(Phase::escape, partial);
    }
    if (allows(low, std::min(high, escape_limit()))) return missing == 0 ? take(low) : enter(Phase::escape, partial);
    return !shape_.plain_only && high > kHighSurrogates && low < kLowSurrogates &&
           allows(astral(std::max(low, kHighSurrogates)), astral(std::min(high, kLowSurrogates))) &&
           enter(Phase::escape, partial);
  }

  const StringShape& shape_;
  Frame& frame_;
};

}  // namespace

Outcome advance_string(const StringShape& shape, Frame& frame, uint8_t byte) {
  if (frame.phase == Phase::inside && byte == '"' && !shape.is_bare) {
    const bool may_end = frame.left.least == 0 && (!shape.pattern || shape.pattern->accepts[frame.place]);
    return may_end ? Outcome::closed : Outcome::refused;
  }
  return StringReader(shape, frame).read(byte) ? Outcome::open : Outcome::refused;
}

}  // namespace millrace::grammar
