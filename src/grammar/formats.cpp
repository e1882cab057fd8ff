#include "grammar/formats.h"

#include <fmt/format.h>

#include <map>

namespace millrace::grammar {
namespace {

// Only days that exist, from the year 1 on.
std::string date_pattern() {
  constexpr std::string_view kFourth = "(0[48]|[2468][048]|[13579][26])";
  constexpr std::string_view kDay =
      R"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  return fmt::format(R"((?!0000)(\d{{4}}-({0})|(\d\d{1}|{1}00)-02-29))", kDay, kFourth);
}

// Eight groups, or fewer around one "::".
std::string ipv6_pattern() {
  const auto groups = [](int least, int most) {
    return fmt::format("({0}(:{0}){{{1},{2}}})", "[0-9a-fA-F]{1,4}", least - 1, most - 1);
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    pattern += fmt::format("|{}::{}", before == 0 ? "" : groups(before, before),
                           before == 7 ? "" : groups(1, 7 - before) + "?");
  }
  return pattern;
}

std::string uuid_pattern(std::string_view version) {
  constexpr std::string_view kDigit = "[0-9a-fA-F]";
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", kDigit, version.empty() ? kDigit : version,
                     version.empty() ? kDigit : "[89abAB]");
}

std::map<std::string_view, std::string> make_formats() {
  // RFC 3339 wants an offset. But a text may give none, and Pydantic names its naive times so too.
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)?)";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  const std::string host = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*";
  const std::string word = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string plain = "([a-zA-Z0-9._~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2})";
  const std::string tail = fmt::format(R"((\?({0}|[/?])*)?(#({0}|[/?])*)?)", plain);
  const std::string uri =
      fmt::format(R"([a-zA-Z][a-zA-Z0-9+.-]*:(//{1}(\.{1})*(:\d{{1,5}})?|{0}+)(/{0}*)*{2})", plain, host, tail);
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", octet);
  const std::string ipv4_range = ipv4 + R"((/(3[0-2]|[12]?\d))?)";
  const std::string ipv6_range = "(" + ipv6_pattern() + R"()(/(12[0-8]|1[01]\d|[1-9]?\d))?)";
  return {
      {"date", date_pattern()},
      {"time", time},
      {"date-time", fmt::format("{}T{}", date_pattern(), time)},
      {"duration",
       fmt::format(R"(P({0}W|(?=\d|T)({0}Y)?({0}M)?({0}D)?(T(?=\d)({0}H)?({0}M)?({0}S)?)?))", R"(\d{1,9})")},
      {"email", fmt::format(R"({0}(\.{0})*@({1}\.)+[a-zA-Z]{{2,}})", word, host)},
      {"hostname", fmt::format(R"({0}(\.{0})*)", label)},
      {"ipv4", ipv4},
      {"ipv6", ipv6_pattern()},
      {"ipvanyaddress", ipv4 + "|" + ipv6_pattern()},
      {"ipv4interface", ipv4_range},
      {"ipv4network", ipv4_range},
      {"ipv6interface", ipv6_range},
      {"ipv6network", ipv6_range},
      {"ipvanyinterface", ipv4_range + "|" + ipv6_range},
      {"ipvanynetwork", ipv4_range + "|" + ipv6_range},
      {"base64", "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"},
      {"base64url", "([A-Za-z0-9_-]{4})*([A-Za-z0-9_-]{2}(==)?|[A-Za-z0-9_-]{3}=?)?"},
      {"uri", uri},
      {"uri-reference", fmt::format("{}|(?!//|[^/?#]*:)({}|/)*{}", uri, plain, tail)},
      {"uuid", uuid_pattern("")},
      {"uuid1", uuid_pattern("1")},
      {"uuid3", uuid_pattern("3")},
      {"uuid4", uuid_pattern("4")},
      {"uuid5", uuid_pattern("5")},
      {"uuid6", uuid_pattern("6")},
      {"uuid7", uuid_pattern("7")},
      {"uuid8", uuid_pattern("8")},
  };
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  if (format == "password" || format == "binary" || format == "path") return "";
  static const std::map<std::string_view, std::string> kFormats = make_formats();
  const auto entry = kFormats.find(format);
  if (entry == kFormats.end()) return std::nullopt;
  return fmt::format("^({})$", entry->second);
}

}  // namespace millrace::grammar
