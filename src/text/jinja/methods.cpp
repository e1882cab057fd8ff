// Python's methods of strings and dictionaries. Whatever they make of the user's bytes is the user's too.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/unicode.h"

namespace millrace::jinja {
namespace {

constexpr size_t kNotFound = std::string::npos;

bool is_python_space(char32_t code) { return unicode::is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

// An optional limit on repetitions; a negative one means none.
uint64_t limit_of(const Value& count) { return count.is_absent() ? -1 : count.as_integer(); }

template <bool kLeft, bool kRight>
Value strip(const Value& subject, const Arguments& arguments) {
  const std::string_view text = subject.as_text().text();
  const Value& set = arguments.get(0, "chars");
  const auto is_stripped = [&](size_t position) {
    spend_on_items(1);
    const unicode::Decoded character = unicode::decode(text, position);
    return set.is_absent() ? is_python_space(character.code)
                           : set.as_text().text().find(text.substr(position, character.size)) != kNotFound;
  };
  size_t begin = 0;
  size_t end = text.size();
  while (kLeft && begin < end && is_stripped(begin)) begin += unicode::decode(text, begin).size;
  while (kRight && begin < end && is_stripped(unicode::previous(text, end))) {
    end = std::max(begin, unicode::previous(text, end));
  }
  return end - begin == text.size() ? subject : Value(subject.text()->slice(begin, end));
}

List split_at_spaces(const MarkedText& marked, uint64_t limit) {
  const auto skip = [&](size_t position, bool spaces) {
    while (position < marked.size()) {
      const unicode::Decoded character = unicode::decode(marked.text(), position);
      if (is_python_space(character.code) != spaces) break;
      position += character.size;
    }
    return position;
  };
  spend_on_items(marked.size());
  List parts;
  for (size_t begin = skip(0, true); begin < marked.size();) {
    const size_t end = parts.size() == limit ? marked.size() : skip(begin, false);
    parts.emplace_back(marked.slice(begin, end));
    check_list_size(parts.size());
    begin = skip(end, true);
  }
  return parts;
}

List split_at(const MarkedText& marked, const std::string& separator, uint64_t limit) {
  if (separator.empty()) fail("the separator is empty");
  spend_on_search(marked.text(), separator);
  List parts;
  size_t begin = 0;
  for (size_t end = 0; parts.size() < limit && (end = marked.text().find(separator, begin)) != kNotFound;) {
    parts.emplace_back(marked.slice(begin, end));
    check_list_size(parts.size());
    begin = end + separator.size();
  }
  parts.emplace_back(marked.slice(begin, marked.size()));
  return parts;
}

Value split(const Value& subject, const Arguments& arguments) {
  const Value& separator = arguments.get(0, "sep");
  const uint64_t limit = limit_of(arguments.get(1, "maxsplit"));
  return Value(separator.is_absent() ? split_at_spaces(subject.as_text(), limit)
                                     : split_at(subject.as_text(), separator.as_text().text(), limit));
}

Value split_from_right(const Value& subject, const Arguments& arguments) {
  const MarkedText& marked = subject.as_text();
  const std::string& separator = arguments.get(0, "sep").as_text().text();
  if (separator.empty()) fail("the separator is empty");
  spend_on_search(marked.text(), separator);
  List parts;
  size_t end = marked.size();
  while (parts.size() < limit_of(arguments.get(1, "maxsplit"))) {
    const size_t found = std::string_view(marked.text()).substr(0, end).rfind(separator);
    if (found == kNotFound) break;
    parts.emplace_back(marked.slice(found + separator.size(), end));
    check_list_size(parts.size());
    end = found;
  }
  parts.emplace_back(marked.slice(0, end));
  std::ranges::reverse(parts);
  return Value(std::move(parts));
}

Value split_lines(const Value& subject, const Arguments& /*arguments*/) {
  const MarkedText& marked = subject.as_text();
  spend_on_items(marked.size());
  List lines;
  size_t begin = 0;
  for (size_t position = 0; position < marked.size();) {
    const auto [code, size, status] = unicode::decode(marked.text(), position);
    const size_t end = position + (marked.text().compare(position, 2, "\r\n") == 0 ? 2 : size);
    if (std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code) != kNotFound) {
      lines.emplace_back(marked.slice(begin, position));
      check_list_size(lines.size());
      begin = end;
    }
    position = end;
  }
  if (begin < marked.size()) lines.emplace_back(marked.slice(begin, marked.size()));
  return Value(std::move(lines));
}

Value replace(const Value& subject, const Arguments& arguments) {
  const List parts =
      split_at(subject.as_text(), arguments.get(0, "old").as_text().text(), limit_of(arguments.get(2, "count")));
  // Where the user decides that the replacement appears, it is the user's.
  const MarkedText& replacement = arguments.get(1, "new").as_text();
  return join(parts, subject.text()->user_ranges().empty() ? replacement : MarkedText(replacement.text(), true));
}

template <bool kAtStart>
Value has_affix(const Value& subject, const Arguments& arguments) {
  const std::string& text = subject.as_text().text();
  const auto matches = [&](const Value& affix) {
    spend_on_items(1);
    return kAtStart ? text.starts_with(affix.as_text().text()) : text.ends_with(affix.as_text().text());
  };
  if (arguments.positional.size() != 1) fail("startswith and endswith take one argument here");
  const Value& given = arguments.get(0);
  return Value(given.list() != nullptr ? std::ranges::any_of(*given.list(), matches) : matches(given));
}

template <bool kFirst>
Value find_text(const Value& subject, const Arguments& arguments) {
  if (arguments.positional.size() != 1) fail("find and rfind take one argument here");
  const std::string& text = subject.as_text().text();
  const std::string& wanted = arguments.get(0).as_text().text();
  spend_on_search(text, wanted);
  const size_t found = kFirst ? text.find(wanted) : text.rfind(wanted);
  return found == kNotFound ? Value(int64_t{-1}) : Value::of_size(Value::of_text(text.substr(0, found)).length());
}

enum class Case { lower, upper, capitalized, title };

template <Case kCase>
Value change_case(const Value& subject, const Arguments& /*arguments*/) {
  const MarkedText& marked = subject.as_text();
  MarkedText result;
  spend_on_items(2 * marked.size());
  bool after_letter = false;
  for (size_t position = 0; position < marked.size();) {
    const unicode::Decoded character = unicode::decode(marked.text(), position);
    std::string upper;
    std::string lower;
    unicode::append_upper(upper, character.code);
    unicode::append_lower(lower, character.code);
    const bool raised = kCase == Case::upper || (kCase == Case::capitalized && position == 0) ||
                        (kCase == Case::title && !after_letter);
    result.append(raised ? upper : lower, marked.has_user_bytes(position, position + character.size));
    after_letter = upper != lower;
    position += character.size;
  }
  return Value(std::move(result));
}

// Fields by place, number or name, without conversions or format specifications.
Value format_fields(const Value& subject, const Arguments& arguments) {
  const MarkedText& marked = subject.as_text();
  const std::string& text = marked.text();
  MarkedText result;
  size_t done = 0;
  size_t next = 0;
  spend_on_items(text.size());
  for (size_t brace = 0; (brace = text.find_first_of("{}", done)) != kNotFound;) {
    const bool doubled = text[brace + 1] == text[brace];
    result.append(marked, done, brace + (doubled ? 1 : 0));
    const size_t end = doubled ? brace + 1 : text.find('}', brace + 1);
    if (end == kNotFound) fail("a format string has a single brace");
    done = end + 1;
    if (doubled) continue;
    const std::string_view field = std::string_view(text).substr(brace + 1, end - brace - 1);
    const bool is_number = field.size() == 1 && field[0] >= '0' && field[0] <= '9';
    const Value& value = arguments.get(field.empty() ? next++ : is_number ? field[0] - '0' : kNotFound, field);
    if (!value.is_defined()) fail("a format string has a field that is missing or not supported");
    print(value, result);
  }
  result.append(marked, done, text.size());
  return Value(std::move(result));
}

Value mapping_items(const Value& subject, const Arguments& /*arguments*/) {
  List pairs;
  for (const auto& [key, value] : *subject.dict()) pairs.emplace_back(List{key, value}, true);
  return Value(std::move(pairs));
}

Value mapping_values(const Value& subject, const Arguments& /*arguments*/) {
  List values;
  for (const auto& member : *subject.dict()) values.push_back(member.second);
  return Value(std::move(values));
}

Value mapping_get(const Value& subject, const Arguments& arguments) {
  if (const Value* member = find_member(*subject.dict(), arguments.get(0))) return *member;
  return arguments.positional.size() > 1 ? arguments.get(1) : Value(None{});
}

}  // namespace

Builtin find_string_method(std::string_view name) {
  static constexpr Named<Builtin> kMethods[] = {
      {"strip", strip<true, true>},
      {"lstrip", strip<true, false>},
      {"rstrip", strip<false, true>},
      {"startswith", has_affix<true>},
      {"endswith", has_affix<false>},
      {"split", split},
      {"rsplit", split_from_right},
      {"splitlines", split_lines},
      {"replace", replace},
      {"find", find_text<true>},
      {"rfind", find_text<false>},
      {"lower", change_case<Case::lower>},
      {"upper", change_case<Case::upper>},
      {"capitalize", change_case<Case::capitalized>},
      {"title", change_case<Case::title>},
      {"format", format_fields},
      {"join", [](const Value& v, const Arguments& a) { return join(*a.get(0).items(), v.as_text()); }},
  };
  return find_named(kMethods, name);
}

Builtin find_mapping_method(std::string_view name) {
  static constexpr Named<Builtin> kMethods[] = {
      {"items", mapping_items},
      {"keys", [](const Value& v, const Arguments&) { return Value(*v.items()); }},
      {"values", mapping_values},
      {"get", mapping_get},
  };
  return find_named(kMethods, name);
}

}  // namespace millrace::jinja
