// jinja2's filters, with transformers' tojson. Those that are lazy there give lists here.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace millrace::jinja {
namespace {

constexpr size_t kKeywordOnly = -1;

Value call_on_text(std::string_view method, const Value& subject, const Arguments& arguments = {}) {
  return find_string_method(method)(to_text(subject), arguments);
}

// The part of `item` that a path such as "function.name" names; all of it if there is no path.
Value follow(Value item, const Value& path) {
  if (path.is_absent()) return item;
  if (path.text() == nullptr) return get_item(item, path);
  const std::string& text = path.as_text().text();
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find('.', begin), text.size());
    spend_steps(1);
    int64_t index = 0;
    const bool is_index = end > begin && std::from_chars(&text[begin], &text[end], index).ptr == &text[end];
    item = get_item(item, is_index ? Value(index) : Value::of_text(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return item;
}

List follow_each(const Value& sequence, const Value& path) {
  List parts = *sequence.items();
  for (Value& part : parts) part = follow(part, path);
  return parts;
}

// What jinja2 compares when it sorts or looks for equal items.
List keys_of(const Value& sequence, const Value& case_sensitive, const Value& path) {
  List keys = follow_each(sequence, path);
  for (Value& key : keys) {
    if (key.text() != nullptr && !case_sensitive.is_true()) key = call_on_text("lower", key);
  }
  return keys;
}

Value sorted(const Value& sequence, const List& keys, bool reverse) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return reverse ? less(keys[b], keys[a]) : less(keys[a], keys[b]); });
  const auto items = sequence.items();
  List result;
  for (const size_t index : order) result.push_back((*items)[index]);
  return Value(std::move(result));
}

Arguments arguments_from(const Arguments& arguments, size_t first) {
  // Each can name a filter that `map` calls in turn.
  if (arguments.positional.size() > kMaxDepth) fail("a filter has more than the limit of {} arguments", kMaxDepth);
  spend_steps(arguments.positional.size() + arguments.keywords.size());
  Arguments rest = arguments;
  rest.positional.erase(rest.positional.begin(), rest.positional.begin() + std::min(first, rest.positional.size()));
  return rest;
}

Builtin require(Builtin builtin, const Value& name) {
  if (builtin == nullptr) fail("the filter or test {} is not supported", name.as_text().text());
  return builtin;
}

template <bool kKeep, bool kByAttribute>
Value filter_select(const Value& subject, const Arguments& arguments) {
  List kept;
  if (!subject.is_true()) return Value(kept);
  const size_t place = kByAttribute ? 1 : 0;
  const Value& name = arguments.get(place);
  const Builtin test = name.is_defined() ? require(find_test(name.as_text().text()), name) : nullptr;
  const Arguments rest = arguments_from(arguments, place + 1);
  const auto items = subject.items();
  for (const Value& item : *items) {
    const Value part = kByAttribute ? follow(item, arguments.get(0)) : item;
    if ((test == nullptr ? part : test(part, rest)).is_true() == kKeep) kept.push_back(item);
  }
  return Value(std::move(kept));
}

Value filter_map(const Value& subject, const Arguments& arguments) {
  if (!subject.is_true()) return Value(List());
  const Value& name = arguments.get(0);
  const Arguments rest = arguments_from(arguments, 1);
  List results = follow_each(subject, name.is_defined() ? Value() : arguments.get(kKeywordOnly, "attribute"));
  for (Value& result : results) {
    if (name.is_defined()) {
      result = require(find_filter(name.as_text().text()), name)(result, rest);
    } else if (!result.is_defined()) {
      result = arguments.get(kKeywordOnly, "default");
    }
  }
  return Value(std::move(results));
}

Value filter_items(const Value& subject, const Arguments& arguments) {
  if (!subject.is_defined()) return Value(List());
  if (subject.dict() == nullptr) subject.refuse("expected a mapping but got");
  return find_mapping_method("items")(subject, arguments);
}

Value filter_sort(const Value& subject, const Arguments& arguments) {
  const List keys = keys_of(subject, arguments.get(1, "case_sensitive"), arguments.get(2, "attribute"));
  return sorted(subject, keys, arguments.get(0, "reverse").is_true());
}

Value filter_dictsort(const Value& subject, const Arguments& arguments) {
  const Value pairs = filter_items(subject, {});
  const Value part = Value::of_size(equal(arguments.get(1, "by"), Value::of_text("value")) ? 1 : 0);
  return sorted(pairs, keys_of(pairs, arguments.get(0, "case_sensitive"), part), arguments.get(2, "reverse").is_true());
}

template <bool kLargest>
Value filter_extreme(const Value& subject, const Arguments& arguments) {
  const List keys = keys_of(subject, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
  return get_item(sorted(subject, keys, kLargest), Value::of_size(0));
}

Value filter_unique(const Value& subject, const Arguments& arguments) {
  const List keys = keys_of(subject, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
  const auto items = subject.items();
  List kept;
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto is_same_key = [&](const Value& key) { return equal(key, keys[i]); };
    if (std::none_of(keys.begin(), keys.begin() + i, is_same_key)) kept.push_back((*items)[i]);
  }
  return Value(std::move(kept));
}

Value filter_sum(const Value& subject, const Arguments& arguments) {
  Value total = arguments.get(1, "start").is_defined() ? arguments.get(1, "start") : Value::of_size(0);
  for (const Value& item : follow_each(subject, arguments.get(0, "attribute")))
    total = find_operation("+")(total, item);
  return total;
}

template <int64_t kIndex>
Value filter_item(const Value& subject, const Arguments& /*arguments*/) {
  const bool indexable = subject.list() != nullptr || subject.text() != nullptr;
  return get_item(indexable ? subject : Value(*subject.items()), Value(kIndex));
}

Value filter_reverse(const Value& subject, const Arguments& /*arguments*/) {
  return get_slice(subject.text() != nullptr ? subject : Value(*subject.items()), {}, {}, Value(int64_t{-1}));
}

Value filter_join(const Value& subject, const Arguments& arguments) {
  return join(follow_each(subject, arguments.get(1, "attribute")), to_text(arguments.get(0, "d")).as_text());
}

Value filter_default(const Value& subject, const Arguments& arguments) {
  if (arguments.get(1, "boolean").is_true() ? subject.is_true() : subject.is_defined()) return subject;
  const Value& fallback = arguments.get(0, "default_value");
  return fallback.is_defined() ? fallback : Value::of_text("");
}

std::optional<double> to_number(const Value& value) {
  if (value.text() == nullptr) return value.number();
  const std::string text = call_on_text("strip", value).as_text().text();
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Value filter_int(const Value& subject, const Arguments& arguments) {
  if (subject.integer()) return Value(*subject.integer());
  const auto number = to_number(subject);
  if (number && std::abs(*number) < 0x1p63) return Value(static_cast<int64_t>(*number));
  return arguments.get(0, "default").is_defined() ? arguments.get(0, "default") : Value::of_size(0);
}

Value filter_float(const Value& subject, const Arguments& arguments) {
  if (const auto number = to_number(subject)) return Value(*number);
  return arguments.get(0, "default").is_defined() ? arguments.get(0, "default") : Value(0.0);
}

Value filter_abs(const Value& subject, const Arguments& /*arguments*/) {
  const Value zero = Value::of_size(0);
  return less(subject, zero) ? find_operation("-")(zero, subject) : subject;
}

// A width in spaces, or the text itself.
Value indentation(const Value& width) {
  return width.text() != nullptr ? width : find_operation("*")(Value::of_text(" "), width);
}

Value filter_indent(const Value& subject, const Arguments& arguments) {
  const Value& width = arguments.get(0, "width");
  const Value indent = indentation(width.is_defined() ? width : Value::of_size(4));
  List lines = *call_on_text("splitlines", find_operation("+")(subject, Value::of_text("\n"))).list();
  for (size_t i = 0; i < lines.size(); ++i) {
    const bool wanted =
        i == 0 ? arguments.get(1, "first").is_true() : lines[i].is_true() || arguments.get(2, "blank").is_true();
    if (wanted) lines[i] = find_operation("+")(indent, lines[i]);
  }
  return join(lines, MarkedText("\n", false));
}

// Unlike the method, it begins a word only after white space, a hyphen or an opening bracket.
Value filter_title(const Value& subject, const Arguments& /*arguments*/) {
  const Value whole = to_text(subject);
  const MarkedText& text = whole.as_text();
  MarkedText result;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.text().find_first_of(" \t\n\r\v\f-({[<", begin), text.size() - 1) + 1;
    print(call_on_text("capitalize", Value(text.slice(begin, end))), result);
    begin = end;
  }
  return Value(std::move(result));
}

Value filter_tojson(const Value& subject, const Arguments& arguments) {
  JsonStyle style;
  style.ascii_only = arguments.get(0, "ensure_ascii").is_true();
  style.sort_keys = arguments.get(3, "sort_keys").is_true();
  if (const Value& indent = arguments.get(1, "indent"); !indent.is_absent()) {
    style.indent = indentation(indent).as_text().text();
    style.comma.pop_back();  // No space ends a line.
  }
  if (const Value& separators = arguments.get(2, "separators"); !separators.is_absent()) {
    style.comma = get_item(separators, Value::of_size(0)).as_text().text();
    style.colon = get_item(separators, Value::of_size(1)).as_text().text();
  }
  return to_json(subject, style);
}

Value filter_length(const Value& subject, const Arguments& /*arguments*/) { return Value::of_size(subject.length()); }
Value filter_string(const Value& subject, const Arguments& /*arguments*/) { return to_text(subject); }

}  // namespace

Builtin find_filter(std::string_view name) {
  static constexpr Named<Builtin> kFilters[] = {
      {"abs", filter_abs},
      {"capitalize", [](const Value& v, const Arguments&) { return call_on_text("capitalize", v); }},
      {"count", filter_length},
      {"d", filter_default},
      {"default", filter_default},
      {"dictsort", filter_dictsort},
      {"first", filter_item<0>},
      {"float", filter_float},
      {"indent", filter_indent},
      {"int", filter_int},
      {"items", filter_items},
      {"join", filter_join},
      {"last", filter_item<-1>},
      {"length", filter_length},
      {"list", [](const Value& v, const Arguments&) { return Value(*v.items()); }},
      {"lower", [](const Value& v, const Arguments&) { return call_on_text("lower", v); }},
      {"map", filter_map},
      {"max", filter_extreme<true>},
      {"min", filter_extreme<false>},
      {"reject", filter_select<false, false>},
      {"rejectattr", filter_select<false, true>},
      {"replace", [](const Value& v, const Arguments& a) { return call_on_text("replace", v, a); }},
      {"reverse", filter_reverse},
      {"safe", filter_string},
      {"select", filter_select<true, false>},
      {"selectattr", filter_select<true, true>},
      {"sort", filter_sort},
      {"string", filter_string},
      {"sum", filter_sum},
      {"title", filter_title},
      {"tojson", filter_tojson},
      {"trim", [](const Value& v, const Arguments& a) { return call_on_text("strip", v, a); }},
      {"unique", filter_unique},
      {"upper", [](const Value& v, const Arguments&) { return call_on_text("upper", v); }},
  };
  return find_named(kFilters, name);
}

}  // namespace millrace::jinja
