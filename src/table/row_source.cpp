#include "table/row_source.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/json_text.h"

namespace millrace {

std::string RowSource::read_text(RowNumber row) const {
  std::string text;
  for (const Cell& cell : read_row(row).cells) {
    text += fmt::format("{}{}:{}", text.empty() ? '{' : ',', json_string(facts_.columns[cell.column]),
                        cell.json.empty() ? json_string(cell.text) : cell.json);
  }
  return text + '}';
}

Digest RowSource::digest_in_format_1(RowNumber rows) const {
  Digester digester;
  for (RowNumber row = 0; row < rows; ++row) digester.add_number(checksum_of(read_text(row)));
  return digester.digest();
}

void refuse_large_row() {
  throw Error(fmt::format("the row is larger than the limit of {} MiB", kMaxRowBytes >> 20), ErrorKind::invalid_request,
              "", "row_too_large");
}

}  // namespace millrace
