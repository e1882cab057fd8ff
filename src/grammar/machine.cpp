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

// Whether the top frame is a whole number, literal or bare text, which only the byte after it closes.
bool may_close(const Rules& rules, const Frame& frame) {
  if (frame.phase != Phase::inside) return false;
  const Shape& shape = rules.shapes[frame.shape];
  if (const auto* number = std::get_if<NumberShape>(&shape)) return number->digits.accepts[frame.place];
  if (const auto* string = std::get_if<StringShape>(&shape))
    return string->is_bare && string->pattern->accepts[frame.place];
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
    if (top.phase == Phase::reasoning) return step_in_reasoning(top);
    if (top.phase == Phase::reasoned) {
      if ((byte_ == ' ' || byte_ == '\n') && ++top.place <= 2) return emit(&top);
      top = {.phase = rules_.calls ? Phase::opened : Phase::element};
    }
    if (top.level == 0) {
      if (top.phase == Phase::element) begin_value(0, top, Phase::after);
      if (rules_.calls && top.phase != Phase::after) step_around_calls(*rules_.calls, top);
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
    if (const auto* string = std::get_if<StringShape>(&shape)) {
      const Outcome quoted = opens_with('"', string->length);
      if (!string->is_bare) return quoted;
    }
    return advance_scalar(shape, frame, byte_);
  }

  void step_in_reasoning(Frame top) {
    const std::string& mark = rules_.reasoning_end;
    const std::string seen = mark.substr(0, top.place++) + static_cast<char>(byte_);
    while (!seen.ends_with(std::string_view(mark).substr(0, top.place))) --top.place;
    if (top.place == mark.size()) top = {.phase = Phase::reasoned};
    emit(&top);
  }

  void step_around_calls(const CallMarks& calls, Frame top) {
    const auto enter = [&](Phase phase, uint32_t place) {
      const Frame root{.phase = phase, .place = place};
      emit(&root);
    };
    const bool is_space = byte_ == ' ' || byte_ == '\n';
    const bool has_answer = calls.rule != 0;
    if (top.phase == Phase::marked) {
      if (is_space && top.place == 0) return enter(Phase::marked, 1);
      return begin_value(calls.rule, {}, Phase::text);
    }
    if (top.phase == Phase::opened) {
      if (is_space && (!has_answer || top.place == 0)) return enter(Phase::opened, 1);
      if (has_answer) begin_value(0, {}, Phase::after);
      if (!has_answer && calls.may_start_unmarked && byte_ == '{') return begin_value(calls.rule, {}, Phase::text);
      top = {.phase = has_answer ? Phase::marker : Phase::text};
    }
    const auto goes_on = [&](uint32_t place) { return byte_ == static_cast<uint8_t>(calls.marker[place]); };
    if (goes_on(top.place))
      return top.place + 1 == calls.marker.size() ? enter(Phase::marked, 0) : enter(top.phase, top.place + 1);
    if (top.phase == Phase::text) enter(Phase::text, goes_on(0) ? 1 : 0);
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

  // A frame's place counts the declared members in their order, then the kinds of free ones, then the declared ones
  // again for when they come late.
  static uint32_t late_place(const ObjectShape& object) {
    return static_cast<uint32_t>(object.members.size() + object.free_members.size());
  }
  static const Member& member_at(const ObjectShape& object, uint32_t place) {
    return object.members[place < object.members.size() ? place : place - late_place(object)];
  }

  void step_object(const ObjectShape& object, Frame top) {
    const auto declared = static_cast<uint32_t>(object.members.size());
    switch (top.phase) {
      case Phase::name: {
        const std::string& opening = member_at(object, top.place).opening;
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
        const bool is_free = top.place >= declared && top.place < late_place(object);
        const RuleId value =
            is_free ? object.free_members[top.place - declared].value : member_at(object, top.place).value;
        top.place = std::min(top.place + 1, declared);
        return begin_value(value, top, Phase::after);
      }
      default:
        if (byte_ == '"' || byte_ == ',' || byte_ == '}') step_between_members(object, top);
    }
  }

  // The next member is one of the declared ones up to the first required. If none is required, it may be a free one.
  // A free name could start as a declared one does, so the optional ones that were passed over may then come too.
  void step_between_members(const ObjectShape& object, Frame top) {
    const bool wants_name = top.phase != Phase::after;
    const uint32_t passed = top.place;
    bool has_next = false;
    const auto offer_declared = [&](uint32_t place) {
      Frame named = top;
      named.place = place;
      named.detail = 1;
      if (!fits(member_at(object, place).value, top)) return;
      has_next = true;
      if (wants_name) expect('"', named, Phase::name);
    };
    bool is_satisfied = true;
    for (uint32_t place = passed; is_satisfied && place < object.members.size(); ++place) {
      is_satisfied = !object.members[place].required;
      offer_declared(place);
    }
    if (is_satisfied && byte_ == '}' && top.phase != Phase::element && top.left.least == 0) emit(nullptr);
    bool has_free = false;
    for (uint32_t kind = 0; is_satisfied && top.left.most > 0 && kind < object.free_members.size(); ++kind) {
      const FreeMember& member = object.free_members[kind];
      if (!fits(member.name, top) || !fits(member.value, top)) continue;
      has_next = has_free = true;
      Frame named = top;
      named.place = static_cast<uint32_t>(object.members.size()) + kind;
      named.left = one_fewer(top.left);
      if (wants_name) begin_value(member.name, named, Phase::colon);
    }
    for (uint32_t place = 0; has_free && place < passed; ++place) {
      if (!object.members[place].required) offer_declared(late_place(object) + place);
    }
    if (has_next && !wants_name) expect(',', top, Phase::space);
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

Position start_position(const Rules& rules, bool begins_with_space) {
  if (!rules.reasoning_end.empty()) return {{.phase = Phase::reasoning}};
  return {{.phase = rules.calls ? Phase::opened : begins_with_space ? Phase::space : Phase::element}};
}
Position end_position() { return {{.phase = Phase::after}}; }

void advance(const Rules& rules, const Position& position, uint8_t byte, Position& next) {
  next.clear();
  Stepper stepper(rules, byte, next);
  for_each_stack(position, [&](Stack stack) { stepper.step(stack); });
  if (stepper.stacks() > 1) sort_stacks(next);
}

bool can_end(const Rules& rules, const Position& position) {
  const auto* bare = std::get_if<StringShape>(&rules.shapes.front());
  const bool may_be_empty =
      rules.calls ? rules.calls->rule == 0 : bare != nullptr && bare->is_bare && bare->pattern->accepts[0];
  return std::ranges::any_of(position, [&](const Frame& frame) {
    const bool is_top = &frame == &position.back() || (&frame + 1)->level == 0;
    if (!is_top || frame.level > 0) return is_top && frame.level == 1 && may_close(rules, frame);
    return frame.phase == Phase::after || frame.phase == Phase::text ||
           (may_be_empty && frame.phase != Phase::marked && frame.phase != Phase::reasoning);
  });
}

bool is_outside_document(const Position& position) { return position.empty() || position.back().level == 0; }

bool takes_control_token(const Rules& rules, const Position& position, std::string_view spelling) {
  const Phase phase = position.back().phase;
  if (phase == Phase::reasoning || phase == Phase::text) return true;
  return rules.calls && position.size() == 1 &&
         ((phase == Phase::opened || phase == Phase::reasoned) &&
          (rules.calls->rule == 0 || spelling == rules.calls->marker));
}

bool is_near_string_limit(const Rules& rules, const Position& position, uint32_t characters) {
  const Frame& top = position.back();
  if (top.phase != Phase::inside || top.left.most >= characters) return false;
  const auto* string = std::get_if<StringShape>(&rules.shapes[top.shape]);
  return string != nullptr && (!string->pattern || string->pattern->accepts[top.place]);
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
