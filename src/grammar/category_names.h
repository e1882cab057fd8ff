// JSON Schema's patterns may name a Unicode category in full, as in \p{Letter}. PCRE2 knows only the short names.
#pragma once

#include <string>
#include <string_view>

namespace millrace::grammar {

// The same expression, with \p{L} for \p{Letter}, \p{gc=Letter} and so on. Other properties stay as they are.
std::string with_short_categories(std::string_view expression);

}  // namespace millrace::grammar
