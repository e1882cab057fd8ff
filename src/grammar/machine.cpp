#include "grammar/machine.h"

#include <xxhash.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace millrace::grammar {
namespace {

// Choices within choices can multiply. Dropping some stacks narrows what may follow but keeps it valid.
constexpr size_t kMaxFrames = 4096;

using Stack = std::span<const Frame>;

std::string_view bytes_of(Stack stack) { return {reinterpret_cast<const char*>(stack.data()), stack.size_bytes()}; }

template <typename Visit>
void for_each_stack(const Position& position, Visit visit) {
  for (size_t end = position.size(); end > 0;) {
    const size_t size = position[end - 1].level + 1;
    end -= size;
    visit(Stack(position).subspan(end, size));
  }
}

// Whether the top frame is a whole number or literal, which only the byte after it closes.
bool may_close(const Rules& rules, const Frame& frame) {
  if (frame.phase != Phase::inside) return false;
  const Shape& shape = rules.shapes[frame.shape];
  if (const auto* number = std::get_if<NumberShape>(&shape)) return number->digits.accepts[frame.place];
  const auto* literal = std::get_if<LiteralShape>(&shape);
  return literal != nullptr && literal->spellings[frame.place].size() == frame.detail;
}

// A literal's frame holds the first of the spellings that begin with the bytes so far.
Outcome advance_literal(const LiteralShape& shape, Frame& frame, uint8_t byte) {
  const std::vector<std::string>& all = shape.spellings;
  const std::string_view prefix = std::string_view(all[frame.place]).substr(0, frame.detail);
  const auto next_byte = [&](const std::string& text) {
    return !text.starts_with(prefix)      ? 256
           : text.size() == prefix.size() ? -1
                                          : static_cast<uint8_t>(text[prefix.size()]);
  };
  const auto first = std::ranges::lower_bound(all.begin() + frame.place, all.end(), byte, {}, next_byte);
  if (first == all.end() || next_byte(*first) != byte) return Outcome::refused;
  frame.place = static_cast<uint32_t>(first - all.begin());
  const bool goes_on = first->size() > ++frame.detail || (first + 1 != all.end() && next_byte(first[1]) == byte);
  return goes_on ? Outcome::open : Outcome::closed;
}

Outcome advance_scalar(const Shape& shape, Frame& frame, uint8_t byte) {
  if (const auto* string = std::get_if<StringShape>(&shape)) return advance_string(*string, frame, byte);
  if (const auto* literal = std::get_if<LiteralShape>(&shape)) return advance_literal(*literal, frame, byte);
  const Dfa& digits = std::get<NumberShape>(shape).digits;
  frame.place = digits.follow(frame.place, byte);
  return digits.can_finish(frame.place, 0, kUnbounded) ? Outcome::open : Outcome::refused;
}

// Appends to a position every stack that one byte leads to.
class Stepper {
 public:
  Stepper(const Rules& rules, uint8_t byte, Position& out) : rules_(rules), byte_(byte), out_(out) {}

  size_t stacks() const { return stacks_; }

  void step(Stack stack) {
    below_ = stack.first(stack.size() - 1);
    Frame top = stack.back();
    if (top.phase == Phase::space) return expect(' ', top, Phase::element);
    if (top.level == 0) {
      if (top.phase == Phase::element) begin_value(0, top, Phase::after);
      return;
    }
    const Shape& shape = rules_.shapes[top.shape];
    if (const auto* array = std::get_if<ArrayShape>(&shape)) return step_array(*array, top);
    if (const auto* object = std::get_if<ObjectShape>(&shape)) return step_object(*object, top);
    const Outcome outcome = advance_scalar(shape, top, byte_);
    if (outcome != Outcome::refused) emit(outcome == Outcome::open ? &top : nullptr);
    if (may_close(rules_, stack.back())) step(below_);
  }

 private:
  void emit(const Frame* top, const Frame* child = nullptr) {
    if (out_.size() >= kMaxFrames) return;
    ++stacks_;
    out_.insert(out_.end(), below_.begin(), below_.end());
    if (top != nullptr) out_.push_back(*top);
    if (child != nullptr) out_.push_back(*child);
  }

  void expect(uint8_t wanted, Frame top, Phase phase) {
    top.phase = phase;
    if (byte_ == wanted) emit(&top);
  }

  bool fits(RuleId rule, const Frame& parent) const { return rules_.rule_nesting[rule] <= kMaxNesting - parent.level; }

  // The byte is the first of a value of `rule`, after which `parent` goes on in `phase`.
  void begin_value(RuleId rule, Frame parent, Phase phase) {
    parent.phase = phase;
    for (const ShapeId id : rules_.rules[rule]) {
      if (rules_.shape_nesting[id] > kMaxNesting - parent.level) continue;
      Frame child{.shape = id, .level = parent.level + 1};
      const Outcome outcome = begin_shape(rules_.shapes[id], child);
      if (outcome != Outcome::refused) emit(&parent, outcome == Outcome::open ? &child : nullptr);
    }
  }

  Outcome begin_shape(const Shape& shape, Frame& frame) const {
    const auto opens_with = [&](uint8_t opener, Counts counts) {
      frame.left = counts;
      return byte_ == opener ? Outcome::open : Outcome::refused;
    };
    if (const auto* array = std::get_if<ArrayShape>(&shape)) return opens_with('[', array->size);
    if (const auto* object = std::get_if<ObjectShape>(&shape)) return opens_with('{', object->free_count);
    frame.phase = Phase::inside;
    if (const auto* string = std::get_if<StringShape>(&shape)) return opens_with('"', string->length);
    return advance_scalar(shape, frame, byte_);
  }

  void step_array(const ArrayShape& array, Frame top) {
    if (byte_ == ']' && top.phase != Phase::element && top.left.least == 0) emit(nullptr);
    const bool is_listed = top.place < array.first_items.size();
    const RuleId item = is_listed ? array.first_items[top.place] : array.other_items;
    if (top.left.most == 0 || !fits(item, top)) return;
    if (top.phase == Phase::after) return expect(',', top, Phase::space);

    top.left = one_fewer(top.left);
    if (is_listed) ++top.place;
    if (array.distinct.empty()) return begin_value(item, top, Phase::after);
    const uint64_t used = top.detail;
    for (size_t i = 0; i < array.distinct.size(); ++i) {
      top.detail = used | uint64_t{1} << i;
      if (top.detail != used) begin_value(array.distinct[i], top, Phase::after);
    }
  }

  void step_object(const ObjectShape& object, Frame top) {
    switch (top.phase) {
      case Phase::name: {
        const std::string& opening = object.members[top.place].opening;
        const char wanted = opening[top.detail++];
        if (top.detail == opening.size()) top.detail = 0;
        top.phase = top.detail == 0 ? Phase::value : Phase::name;
        if (byte_ == static_cast<uint8_t>(wanted)) emit(&top);
        return;
      }
      case Phase::colon:
        return expect(':', top, Phase::gap);
      case Phase::gap:
        return expect(' ', top, Phase::value);
      case Phase::value: {
        const RuleId value = top.place < object.members.size() ? object.members[top.place++].value : object.free_value;
        return begin_value(value, top, Phase::after);
      }
      default:
        if (byte_ == '"' || byte_ == ',' || byte_ == '}') step_between_members(object, top);
    }
  }

  // The next member is one of the declared ones up to the first required; if none is required, also a free one.
  void step_between_members(const ObjectShape& object, Frame top) {
    const bool wants_name = top.phase != Phase::after;
    bool has_next = false;
    bool is_satisfied = true;
    for (; is_satisfied && top.place < object.members.size(); ++top.place) {
      const Member& member = object.members[top.place];
      is_satisfied = !member.required;
      if (!fits(member.value, top)) continue;
      Frame named = top;
      named.detail = 1;
      if (wants_name) expect('"', named, Phase::name);
      if (!wants_name && !std::exchange(has_next, true)) expect(',', top, Phase::space);
    }
    if (!is_satisfied) return;
    if (byte_ == '}' && top.phase != Phase::element && top.left.least == 0) emit(nullptr);
    if (top.left.most == 0 || !fits(object.free_name, top) || !fits(object.free_value, top)) return;
    if (!wants_name && !has_next) expect(',', top, Phase::space);
    top.left = one_fewer(top.left);
    if (wants_name) begin_value(object.free_name, top, Phase::colon);
  }

  const Rules& rules_;
  uint8_t byte_;
  Position& out_;
  Stack below_;  // All but the top frame of the stack at hand.
  size_t stacks_ = 0;
};

void sort_stacks(Position& position) {
  std::vector<Stack> stacks;
  for_each_stack(position, [&](Stack stack) { stacks.push_back(stack); });
  std::ranges::sort(stacks, {}, bytes_of);
  stacks.erase(std::ranges::unique(stacks, {}, bytes_of).begin(), stacks.end());
  Position sorted;
  for (const Stack stack : stacks) sorted.insert(sorted.end(), stack.begin(), stack.end());
  position = std::move(sorted);
}

}  // namespace

Position start_position(bool begins_with_space) {
  return {{.phase = begins_with_space ? Phase::space : Phase::element}};
}
Position end_position() { return {{.phase = Phase::after}}; }

void advance(const Rules& rules, const Position& position, uint8_t byte, Position& next) {
  next.clear();
  Stepper stepper(rules, byte, next);
  for_each_stack(position, [&](Stack stack) { stepper.step(stack); });
  if (stepper.stacks() > 1) sort_stacks(next);
}

bool can_end(const Rules& rules, const Position& position) {
  return std::ranges::any_of(position, [&](const Frame& frame) {
    const bool is_top = &frame == &position.back() || (&frame + 1)->level == 0;
    return is_top && (frame.level == 0 ? frame.phase == Phase::after : frame.level == 1 && may_close(rules, frame));
  });
}

void forget_far_bounds(const Rules& rules, Reach reach, Position& position) {
  for (Frame& frame : position) {
    if (frame.level == 0) continue;
    const auto* string = std::get_if<StringShape>(&rules.shapes[frame.shape]);
    if (string != nullptr && string->pattern) {  // It must also leave room to finish the pattern.
      if (frame.left.most > reach.characters + string->pattern->longest_distance) frame.left.most = kUnbounded;
      continue;
    }
    const uint32_t limit = string != nullptr ? reach.characters : reach.items;
    if (frame.left.most > limit) frame.left.most = kUnbounded;
    frame.left.least = std::min(frame.left.least, limit + 1);
  }
}

bool are_same(const Position& a, const Position& b) { return bytes_of(a) == bytes_of(b); }

size_t PositionHash::operator()(const Position& position) const {
  return XXH3_64bits(position.data(), position.size() * sizeof(Frame));
}

}  // namespace millrace::grammar
