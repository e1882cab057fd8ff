#include "grammar/rules.h"

#include <algorithm>

namespace millrace::grammar {
namespace {

// The most nesting that a container's required contents need.
uint32_t content_nesting(const ArrayShape& array, const std::vector<uint32_t>& nesting) {
  if (array.size.least > array.size.most) return kUnbounded;
  uint32_t most = array.size.least > array.first_items.size() ? nesting[array.other_items] : 0;
  for (size_t i = 0; i < std::min<size_t>(array.size.least, array.first_items.size()); ++i) {
    most = std::max(most, nesting[array.first_items[i]]);
  }
  return most;
}

uint32_t content_nesting(const ObjectShape& object, const std::vector<uint32_t>& nesting) {
  if (object.free_count.least > object.free_count.most) return kUnbounded;
  uint32_t most = object.free_count.least > 0 ? kUnbounded : 0;
  for (const FreeMember& kind : object.free_members)
    most = std::min(most, std::max(nesting[kind.name], nesting[kind.value]));
  for (const Member& member : object.members) {
    if (member.required) most = std::max(most, nesting[member.value]);
  }
  return most;
}

bool has_value(const StringShape& string) {
  const auto [least, most] = string.length;
  return string.pattern ? string.pattern->can_finish(0, least, most) : least <= most;
}

uint32_t nesting_of(const Shape& shape, const std::vector<uint32_t>& nesting) {
  const auto around = [](uint32_t content) { return content < kMaxNesting ? content + 1 : kUnbounded; };
  if (const auto* array = std::get_if<ArrayShape>(&shape)) return around(content_nesting(*array, nesting));
  if (const auto* object = std::get_if<ObjectShape>(&shape)) return around(content_nesting(*object, nesting));
  if (const auto* string = std::get_if<StringShape>(&shape)) return has_value(*string) ? 0 : kUnbounded;
  if (const auto* number = std::get_if<NumberShape>(&shape)) {
    return number->digits.can_finish(0, 0, kUnbounded) ? 0 : kUnbounded;
  }
  return std::get<LiteralShape>(shape).spellings.empty() ? kUnbounded : 0;
}

}  // namespace

void Rules::measure_nesting(Effort& effort) {
  rule_nesting.assign(rules.size(), kUnbounded);
  shape_nesting.assign(shapes.size(), kUnbounded);
  for (bool changed = true; changed;) {
    changed = false;
    effort.spend(shapes.size());
    for (size_t rule = rules.size(); rule-- > 0;) {  // Contents mostly come after their containers.
      for (const ShapeId shape : rules[rule]) {
        shape_nesting[shape] = nesting_of(shapes[shape], rule_nesting);
        changed |= shape_nesting[shape] < rule_nesting[rule];
        rule_nesting[rule] = std::min(rule_nesting[rule], shape_nesting[shape]);
      }
    }
  }
}

}  // namespace millrace::grammar
