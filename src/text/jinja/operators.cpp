// Operators, subscripts and tests.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/unicode.h"

namespace millrace::jinja {
namespace {

double operand(const Value& value) {
  if (!value.number()) value.refuse("cannot do this arithmetic with");
  return *value.number();
}

bool are_integers(const Value& a, const Value& b) { return a.integer() && b.integer(); }

void check_overflow(bool overflows) {
  if (overflows) fail("an integer does not fit 64 bits");
}

double divisor(const Value& value) {
  if (operand(value) == 0) fail("division by zero");
  return operand(value);
}

Value concatenate(const Value& a, const Value& b) {
  MarkedText text;
  print(a, text);
  print(b, text);
  return Value(std::move(text));
}

Value add(const Value& a, const Value& b) {
  if (a.text() != nullptr) {
    if (b.text() == nullptr) b.refuse("cannot add a string and");
    return concatenate(a, b);
  }
  if (a.list() != nullptr && b.list() != nullptr) {
    List items = *a.list();
    items.insert(items.end(), b.list()->begin(), b.list()->end());
    return Value(std::move(items), a.is_tuple());
  }
  if (!are_integers(a, b)) return Value(operand(a) + operand(b));
  int64_t sum = 0;
  check_overflow(__builtin_add_overflow(*a.integer(), *b.integer(), &sum));
  return Value(sum);
}

Value subtract(const Value& a, const Value& b) {
  if (!are_integers(a, b)) return Value(operand(a) - operand(b));
  int64_t difference = 0;
  check_overflow(__builtin_sub_overflow(*a.integer(), *b.integer(), &difference));
  return Value(difference);
}

Value repeat(const Value& sequence, int64_t times) {
  const size_t count = sequence.is_true() ? std::clamp<int64_t>(times, 0, kMaxTextBytes + 1) : 0;
  if (const MarkedText* part = sequence.text()) {
    check_text_size(count * footprint(*part));
    MarkedText text;
    MarkedText doubled = count > 0 ? *part : MarkedText();
    for (size_t left = count; left > 0; left /= 2) {
      if (left % 2 == 1) text.append(doubled);
      if (left > 1) doubled.append(MarkedText(doubled));
    }
    return Value(std::move(text));
  }
  check_list_size(count * sequence.length());
  List items;
  for (size_t i = 0; i < count; ++i) items.insert(items.end(), sequence.list()->begin(), sequence.list()->end());
  return Value(std::move(items), sequence.is_tuple());
}

Value multiply(const Value& a, const Value& b) {
  if (a.text() != nullptr || a.list() != nullptr) return repeat(a, b.as_integer());
  if (b.text() != nullptr || b.list() != nullptr) return repeat(b, a.as_integer());
  if (!are_integers(a, b)) return Value(operand(a) * operand(b));
  int64_t product = 0;
  check_overflow(__builtin_mul_overflow(*a.integer(), *b.integer(), &product));
  return Value(product);
}

// Python's remainder has the divisor's sign.
Value modulo(const Value& a, const Value& b) {
  const auto signed_like = [](auto rest, auto by) {
    return Value(rest != 0 && (rest < 0) != (by < 0) ? rest + by : rest);
  };
  const double by = divisor(b);
  if (!are_integers(a, b)) return signed_like(std::fmod(operand(a), by), by);
  return signed_like(by == -1 ? 0 : *a.integer() % *b.integer(), *b.integer());
}

Value floor_divide(const Value& a, const Value& b) {
  if (!are_integers(a, b)) return Value(std::floor(operand(a) / divisor(b)));
  if (divisor(b) == -1) return multiply(a, b);
  return Value(*subtract(a, modulo(a, b)).integer() / *b.integer());
}

Value power(const Value& a, const Value& b) {
  if (!are_integers(a, b) || *b.integer() < 0) return Value(std::pow(operand(a), operand(b)));
  Value result = Value::of_size(1);
  Value square = a;
  for (int64_t exponent = *b.integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, square);
    if (exponent > 1) square = multiply(square, square);
  }
  return result;
}

Value is_in(const Value& needle, const Value& haystack) {
  if (const MarkedText* text = haystack.text()) {
    const std::string& wanted = needle.as_text().text();
    spend_on_search(text->text(), wanted);
    return Value(text->text().find(wanted) != std::string::npos);
  }
  if (const Dict* members = haystack.dict()) return Value(find_member(*members, needle) != nullptr);
  const auto items = haystack.items();
  return Value(std::ranges::any_of(*items, [&](const Value& item) { return equal(item, needle); }));
}

Value is_equal(const Value& a, const Value& b) { return Value(equal(a, b)); }
Value is_unequal(const Value& a, const Value& b) { return Value(!equal(a, b)); }
Value is_less(const Value& a, const Value& b) { return Value(less(a, b)); }
Value is_greater(const Value& a, const Value& b) { return Value(less(b, a)); }
Value is_at_most(const Value& a, const Value& b) { return Value(!less(b, a)); }
Value is_at_least(const Value& a, const Value& b) { return Value(!less(a, b)); }
Value is_multiple(const Value& a, const Value& b) { return Value(!modulo(a, b).is_true()); }

Value is_same(const Value& a, const Value& b) {
  return Value(equal(a, b) && (a.get<bool>() == nullptr) == (b.get<bool>() == nullptr));
}

template <Operation kOperation>
Value test_with(const Value& subject, const Arguments& arguments) {
  return kOperation(subject, arguments.get(0));
}

template <typename T>
Value test_type(const Value& subject, const Arguments& /*arguments*/) {
  return Value(subject.get<T>() != nullptr);
}

template <bool kWanted>
Value test_boolean(const Value& subject, const Arguments& /*arguments*/) {
  return Value(subject.get<bool>() != nullptr && subject.is_true() == kWanted);
}

Value test_sequence(const Value& subject, const Arguments& /*arguments*/) {
  return Value(subject.text() != nullptr || subject.list() != nullptr || subject.dict() != nullptr ||
               !subject.is_defined());
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const size_t length = loop.items->size();
  if (name == "first") return Value(loop.index == 0);
  if (name == "last") return Value(loop.index + 1 == length);
  if (name == "index0") return Value::of_size(loop.index);
  if (name == "index") return Value::of_size(loop.index + 1);
  if (name == "length") return Value::of_size(length);
  if (name == "revindex") return Value::of_size(length - loop.index);
  if (name == "revindex0") return Value::of_size(length - loop.index - 1);
  if (name == "depth" || name == "depth0") return Value::of_size(name == "depth" ? 1 : 0);
  if (name == "previtem" && loop.index > 0) return (*loop.items)[loop.index - 1];
  if (name == "nextitem" && loop.index + 1 < length) return (*loop.items)[loop.index + 1];
  return {};
}

// Characters `begin` to `end` of a string.
Value characters(const MarkedText& text, int64_t begin, int64_t end) {
  const auto advance = [&](size_t position, int64_t count) {
    for (; count > 0; --count) position += unicode::decode(text.text(), position).size;
    return position;
  };
  spend_on_items(std::max(begin, end));
  const size_t first = advance(0, begin);
  return Value(text.slice(first, advance(first, end - begin)));
}

}  // namespace

const Value& Arguments::get(size_t index, std::string_view name) const {
  static const Value kMissing;
  if (index < positional.size()) return positional[index];
  for (const auto& [keyword, value] : keywords) {
    if (is_same_text(keyword, name)) return value;
  }
  return kMissing;
}

Operation find_operation(std::string_view symbol) {
  static constexpr Named<Operation> kOperations[] = {
      {"+", add},         {"-", subtract},
      {"*", multiply},    {"/", [](const Value& a, const Value& b) { return Value(operand(a) / divisor(b)); }},
      {"%", modulo},      {"//", floor_divide},
      {"**", power},      {"~", concatenate},
      {"==", is_equal},   {"!=", is_unequal},
      {"<", is_less},     {">", is_greater},
      {"<=", is_at_most}, {">=", is_at_least},
      {"in", is_in},
  };
  return find_named(kOperations, symbol);
}

Builtin find_test(std::string_view name) {
  static constexpr Named<Builtin> kTests[] = {
      {"defined", [](const Value& v, const Arguments&) { return Value(v.is_defined()); }},
      {"string", [](const Value& v, const Arguments&) { return Value(v.text() != nullptr); }},
      {"mapping", [](const Value& v, const Arguments&) { return Value(v.dict() != nullptr); }},
      {"number", [](const Value& v, const Arguments&) { return Value(v.number().has_value()); }},
      {"even", [](const Value& v, const Arguments&) { return Value(v.as_integer() % 2 == 0); }},
      {"odd", [](const Value& v, const Arguments&) { return Value(v.as_integer() % 2 != 0); }},
      {"undefined", test_type<Undefined>},
      {"none", test_type<None>},
      {"boolean", test_type<bool>},
      {"integer", test_type<int64_t>},
      {"float", test_type<double>},
      {"callable", test_type<Macro>},
      {"true", test_boolean<true>},
      {"false", test_boolean<false>},
      {"iterable", test_sequence},
      {"sequence", test_sequence},
      {"divisibleby", test_with<is_multiple>},
      {"sameas", test_with<is_same>},
      {"in", test_with<is_in>},
      {"equalto", test_with<is_equal>},
      {"eq", test_with<is_equal>},
      {"==", test_with<is_equal>},
      {"ne", test_with<is_unequal>},
      {"!=", test_with<is_unequal>},
      {"lt", test_with<is_less>},
      {"<", test_with<is_less>},
      {"gt", test_with<is_greater>},
      {">", test_with<is_greater>},
      {"le", test_with<is_at_most>},
      {"<=", test_with<is_at_most>},
      {"ge", test_with<is_at_least>},
      {">=", test_with<is_at_least>},
  };
  return find_named(kTests, name);
}

Value get_attribute(const Value& object, const std::string& name) {
  if (const auto* loop = object.get<Loop>()) return loop_attribute(*loop, name);
  if (!object.is_defined()) object.refuse("");
  const Dict* members = object.get<Namespace>() != nullptr ? object.get<Namespace>()->members : object.dict();
  const Value* member = members == nullptr ? nullptr : find_member(*members, name);
  return member == nullptr ? Value(Undefined{&name}) : *member;
}

Value get_item(const Value& object, const Value& key) {
  if (const Dict* members = object.dict()) {
    const Value* member = find_member(*members, key);
    return member == nullptr ? Value() : *member;
  }
  if (key.integer() && (object.list() != nullptr || object.text() != nullptr)) {
    const auto length = static_cast<int64_t>(object.length());
    const int64_t index = *key.integer() + (*key.integer() < 0 ? length : 0);
    if (index < 0 || index >= length) return {};
    return object.list() != nullptr ? (*object.list())[index] : characters(*object.text(), index, index + 1);
  }
  const Value attribute = get_attribute(object, key.text() != nullptr ? key.as_text().text() : "");
  return attribute.is_defined() ? attribute : Value();  // Its name would not outlive this call.
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.list() == nullptr && object.text() == nullptr) object.refuse("cannot slice");
  const auto length = static_cast<int64_t>(object.length());
  const int64_t stride = step.is_absent() ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto bound = [&](const Value& given, int64_t fallback) {
    return given.is_absent() ? fallback
                             : std::clamp(given.as_integer() + (given.as_integer() < 0 ? length : 0), low, high);
  };
  const int64_t begin = bound(start, stride > 0 ? low : high);
  const int64_t end = bound(stop, stride > 0 ? high : low);
  if (object.text() != nullptr && stride == 1) return characters(*object.text(), begin, end);

  const auto items = object.items();
  List taken;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) taken.push_back((*items)[i]);
  return object.text() != nullptr ? join(taken, {}) : Value(std::move(taken), object.is_tuple());
}

Value join(const List& items, const MarkedText& separator) {
  MarkedText text;
  for (const Value& item : items) {
    if (&item != items.data()) text.append(separator);
    print(item, text);
  }
  return Value(std::move(text));
}

}  // namespace millrace::jinja
