#include "grammar/category_names.h"

#include <algorithm>
#include <map>

namespace millrace::grammar {
namespace {

std::string_view short_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kCategories = {{"Letter", "L"},
                                                                           {"Cased_Letter", "L&"},
                                                                           {"Uppercase_Letter", "Lu"},
                                                                           {"Lowercase_Letter", "Ll"},
                                                                           {"Titlecase_Letter", "Lt"},
                                                                           {"Modifier_Letter", "Lm"},
                                                                           {"Other_Letter", "Lo"},
                                                                           {"Mark", "M"},
                                                                           {"Nonspacing_Mark", "Mn"},
                                                                           {"Spacing_Mark", "Mc"},
                                                                           {"Enclosing_Mark", "Me"},
                                                                           {"Number", "N"},
                                                                           {"Decimal_Number", "Nd"},
                                                                           {"digit", "Nd"},
                                                                           {"Letter_Number", "Nl"},
                                                                           {"Other_Number", "No"},
                                                                           {"Punctuation", "P"},
                                                                           {"punct", "P"},
                                                                           {"Connector_Punctuation", "Pc"},
                                                                           {"Dash_Punctuation", "Pd"},
                                                                           {"Open_Punctuation", "Ps"},
                                                                           {"Close_Punctuation", "Pe"},
                                                                           {"Initial_Punctuation", "Pi"},
                                                                           {"Final_Punctuation", "Pf"},
                                                                           {"Other_Punctuation", "Po"},
                                                                           {"Symbol", "S"},
                                                                           {"Math_Symbol", "Sm"},
                                                                           {"Currency_Symbol", "Sc"},
                                                                           {"Modifier_Symbol", "Sk"},
                                                                           {"Other_Symbol", "So"},
                                                                           {"Separator", "Z"},
                                                                           {"Space_Separator", "Zs"},
                                                                           {"Line_Separator", "Zl"},
                                                                           {"Paragraph_Separator", "Zp"},
                                                                           {"Other", "C"},
                                                                           {"Control", "Cc"},
                                                                           {"Format", "Cf"},
                                                                           {"Private_Use", "Co"},
                                                                           {"Unassigned", "Cn"}};
  for (const std::string_view prefix : {"General_Category=", "gc="}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const auto found = kCategories.find(name);
  return found == kCategories.end() ? name : found->second;
}

}  // namespace

std::string with_short_categories(std::string_view expression) {
  std::string result;
  while (!expression.empty()) {
    size_t used = expression.starts_with('\\') ? 2 : 1;
    if (expression.starts_with("\\p{") || expression.starts_with("\\P{")) {
      used = std::min(expression.find('}'), expression.size());
      result.append(expression.substr(0, 3)).append(short_name(expression.substr(3, used - 3)));
    } else {
      result.append(expression.substr(0, used));
    }
    expression.remove_prefix(std::min(used, expression.size()));
  }
  return result;
}

}  // namespace millrace::grammar
