#include "text/jinja/print.h"

#include <fmt/base.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "text/unicode.h"

namespace millrace::jinja {
namespace {

template <typename... Numbers>
std::string formatted(fmt::format_string<Numbers&...> format, Numbers... numbers) {
  std::string text;
  fmt::format_to(std::back_inserter(text), format, numbers...);
  return text;
}

std::string float_text(double value) {
  std::string text = formatted("{}", value);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

// Controls, separators, invisible formatting and private use: what Python's repr escapes among assigned characters
// in common use.
bool is_unprintable(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0xA0) || code == 0xAD || code == 0xFEFF ||
         (code > 0x20 && unicode::is_white_space(code)) || (code >= 0x200B && code <= 0x200F) ||
         (code >= 0x202A && code <= 0x202E) || (code >= 0x2060 && code <= 0x206F) || (code >= 0xE000 && code <= 0xF8FF);
}

// Writes JSON if there is a style, and Python's repr if not.
class Printer {
 public:
  Printer(MarkedText& out, const JsonStyle* json) : out_(out), json_(json) {}

  void write(const Value& value, int level) {
    spend_steps(1);
    check_text_size(footprint(out_));
    if (const MarkedText* text = value.text()) return write_quoted(*text);
    if (value.list() != nullptr) return write_list(value, level);
    if (const Dict* members = value.dict()) return write_dict(*members, level);
    out_.append(scalar(value));
  }

 private:
  std::string scalar(const Value& value) const {
    const bool is_json = json_ != nullptr;
    if (value.get<None>() != nullptr) return is_json ? "null" : "None";
    if (const auto* flag = value.get<bool>()) return is_json ? (*flag ? "true" : "false") : (*flag ? "True" : "False");
    if (const auto* integer = value.get<int64_t>()) return std::to_string(*integer);
    if (const auto* real = value.get<double>()) {
      if (!is_json || std::isfinite(*real)) return float_text(*real);
      return std::isnan(*real) ? "NaN" : *real > 0 ? "Infinity" : "-Infinity";
    }
    if (is_json || value.is_defined()) value.refuse("cannot print");
    return "Undefined";
  }

  // Empty for a character that is written as it is.
  std::string escape(char32_t code, char quote) const {
    if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
    if (code >= 0x20 && code < 0x7F) return "";
    const std::string_view named = json_ != nullptr ? "\n\r\t\b\f" : "\n\r\t";
    if (const size_t index = named.find(static_cast<char>(code)); code < 0x20 && index != std::string_view::npos) {
      return {'\\', "nrtbf"[index]};
    }
    const auto number = static_cast<uint32_t>(code);
    if (json_ != nullptr ? code >= 0x20 && !json_->ascii_only : !is_unprintable(code)) return "";
    if (json_ == nullptr && code < 0x100) return formatted("\\x{:02x}", number);
    if (code < 0x10000) return formatted("\\u{:04x}", number);
    return formatted("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10), 0xDC00 + (number & 0x3FF));
  }

  void write_quoted(const MarkedText& marked) {
    const std::string& text = marked.text();
    const bool is_double = json_ != nullptr || (text.find('\'') != text.npos && text.find('"') == text.npos);
    const std::string_view quote = is_double ? "\"" : "'";
    spend_on_items(text.size());
    out_.append(quote);
    size_t done = 0;
    for (size_t position = 0; position < text.size();) {
      const unicode::Decoded character = unicode::decode(text, position);
      const size_t end = position + character.size;
      if (const std::string escaped = escape(character.code, quote[0]); !escaped.empty()) {
        out_.append(marked, done, position);
        out_.append(escaped, marked.has_user_bytes(position, end));
        done = end;
        spend_steps(1);
        check_text_size(footprint(out_));
      }
      position = end;
    }
    out_.append(marked, done, text.size());
    out_.append(quote);
  }

  void new_line(int level) {
    if (json_ == nullptr || !json_->indent) return;
    spend_on_items(level);
    out_.append("\n");
    for (int i = 0; i < level; ++i) {
      check_text_size(out_.size());
      out_.append(*json_->indent);
    }
  }

  void begin_item(size_t index, int level) {
    if (index > 0) out_.append(json_ != nullptr ? json_->comma : ", ");
    new_line(level + 1);
  }

  void write_list(const Value& value, int level) {
    const List& items = *value.list();
    const bool is_tuple = value.is_tuple() && json_ == nullptr;
    out_.append(is_tuple ? "(" : "[");
    for (size_t i = 0; i < items.size(); ++i) {
      begin_item(i, level);
      write(items[i], level + 1);
    }
    if (!items.empty()) new_line(level);
    out_.append(!is_tuple ? "]" : items.size() == 1 ? ",)" : ")");
  }

  void write_dict(const Dict& members, int level) {
    std::vector<const Dict::value_type*> order;
    for (const auto& member : members) order.push_back(&member);
    if (json_ != nullptr && json_->sort_keys) {
      std::stable_sort(order.begin(), order.end(), [](auto* a, auto* b) { return less(a->first, b->first); });
    }
    out_.append("{");
    for (size_t i = 0; i < order.size(); ++i) {
      begin_item(i, level);
      const Value& key = order[i]->first;
      write(json_ != nullptr && key.text() == nullptr ? Value::of_text(scalar(key)) : key, level + 1);
      out_.append(json_ != nullptr ? json_->colon : ": ");
      write(order[i]->second, level + 1);
    }
    if (!order.empty()) new_line(level);
    out_.append("}");
  }

  MarkedText& out_;
  const JsonStyle* json_;
};

}  // namespace

void print(const Value& value, MarkedText& out) {
  if (const MarkedText* text = value.text()) {
    out.append(*text);
  } else if (value.is_defined()) {
    Printer(out, nullptr).write(value, 0);
  }
  check_text_size(footprint(out));
}

Value to_text(const Value& value) {
  if (value.text() != nullptr) return value;
  MarkedText text;
  print(value, text);
  return Value(std::move(text));
}

Value to_json(const Value& value, const JsonStyle& style) {
  MarkedText text;
  Printer(text, &style).write(value, 0);
  return Value(std::move(text));
}

}  // namespace millrace::jinja
