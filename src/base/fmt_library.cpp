// The out-of-line half of fmt, compiled once instead of in every file. Its package has no static archive.
#include <fmt/format-inl.h>

namespace fmt {

template std::locale locale_ref::get<std::locale>() const;

namespace detail {
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
}  // namespace detail

}  // namespace fmt
