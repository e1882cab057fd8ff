// Excel workbooks of one sheet (ECMA-376). Text is always a string, so nothing in it can be a formula. Each row is one
// line of the sheet's XML, and has no number: those of several sheets can follow one another as they are.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json_text.h"
#include "base/progress.h"
#include "io/archive.h"
#include "table/readers/workbook.h"
#include "table/writers/layout.h"

namespace millrace {
namespace {

constexpr size_t kMaxCellCharacters = 32'767;  // In UTF-16.
constexpr size_t kMaxExactDigits = 15;
constexpr const char* kSheetPart = "xl/worksheets/sheet1.xml";
constexpr std::string_view kOtherFormatAdvice =
    "Write another format; with --journal naming this output's, no answer is computed again";

void zip_sheet(const File& rows, const ByteSink& sink) {
  const std::string start = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>";
  const std::string formats = "http://schemas.openxmlformats.org/";
  const std::string main = formats + "spreadsheetml/2006/main";
  const std::string relations = formats + "officeDocument/2006/relationships";
  const auto relation = [&](std::string_view type, std::string_view target) {
    return fmt::format(
        R"({}<Relationships xmlns="{}package/2006/relationships"><Relationship Id="rId1" Type="{}/{}" Target="{}"/></Relationships>)",
        start, formats, relations, type, target);
  };
  const std::string types = fmt::format(
      R"({0}<Types xmlns="{1}package/2006/content-types"><Default Extension="xml" ContentType="application/xml"/>)"
      R"(<Default Extension="rels" ContentType="{2}package.relationships+xml"/>)"
      R"(<Override PartName="/xl/workbook.xml" ContentType="{2}officedocument.spreadsheetml.sheet.main+xml"/>)"
      R"(<Override PartName="/{3}" ContentType="{2}officedocument.spreadsheetml.worksheet+xml"/></Types>)",
      start, formats, "application/vnd.openxmlformats-", kSheetPart);
  const std::string book = fmt::format(
      R"({}<workbook xmlns="{}" xmlns:r="{}"><sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/></sheets></workbook>)",
      start, main, relations);
  const ZipEntry parts[] = {{"[Content_Types].xml", types},
                            {"_rels/.rels", relation("officeDocument", "xl/workbook.xml")},
                            {"xl/workbook.xml", book},
                            {"xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/sheet1.xml")},
                            {kSheetPart, fmt::format("{}<worksheet xmlns=\"{}\"><sheetData>\n", start, main), &rows,
                             "</sheetData></worksheet>"}};
  write_zip(parts, sink);
}

size_t excel_length(std::string_view text) {
  size_t units = 0;
  for (const unsigned char byte : text) units += (byte & 0xC0) == 0x80 ? 0 : byte >= 0xF0 ? 2 : 1;
  return units;
}

// Excel would round a longer one.
bool is_exact_number(std::string_view json) {
  if (json.empty() || json.find_first_not_of("0123456789+-.eE") != json.npos) return false;
  const size_t exponent = json.find_first_of("eE");
  const bool is_whole = json.find_first_of(".eE") == json.npos;
  return (is_whole ? json.size() <= kMaxExactDigits : json.size() <= 24) &&
         (exponent == json.npos || json.size() - exponent <= 4);
}

void append_string_cell(std::string_view text, std::string& xml) {
  xml += R"(<c t="inlineStr"><is><t xml:space="preserve">)";
  for (size_t at = 0; at < text.size(); ++at) {
    const auto letter = static_cast<unsigned char>(text[at]);
    const std::string_view rest = text.substr(at, 7);
    const bool looks_escaped = rest.starts_with("_x") && rest.size() == 7 &&
                               rest.find_first_not_of("0123456789abcdefABCDEF", 2) == 6 && rest.back() == '_';
    if (letter == '<' || letter == '>' || letter == '&' || letter == '\n' || letter == '\r') {
      xml += fmt::format("&#{};", int{letter});
    } else if ((letter < ' ' && letter != '\t') || looks_escaped) {
      xml += fmt::format("_x{:04X}_", letter);
    } else if (rest.starts_with("\xEF\xBF\xBE") || rest.starts_with("\xEF\xBF\xBF")) {  // XML has neither.
      xml += text[at += 2] == '\xBE' ? "_xFFFE_" : "_xFFFF_";
    } else {
      xml += text[at];
    }
  }
  xml += "</t></is></c>";
}

void require_row_room(int64_t rows) {
  if (rows < kMaxSheetRows) return;
  fail("an Excel sheet holds {} rows below its header, and there are {}. Write another format.",
       format_count(kMaxSheetRows - 1), format_count(rows));
}

class WorkbookWriter final : public TableWriter {
 public:
  WorkbookWriter(TableLayout layout, const Input& input) : layout_(std::move(layout)), input_(input) {
    if (layout_.columns().size() > kMaxColumns)
      fail("an Excel sheet holds {} columns. Choose some with --keep.", kMaxColumns);
  }

  std::string header() const override {
    std::string xml = "<row>";
    for (const OutputColumn& column : layout_.columns()) append_string_cell(column.name, xml);
    return xml += "</row>\n";
  }

  WrittenRow write(const TableRow& row, std::span<const std::string> added) const override {
    std::string xml = "<row>";
    layout_.visit(row, added, [&](size_t index, std::optional<OutputValue> value) {
      if (!value || value->text.empty()) {
        xml += "<c/>";
      } else if (value->json == "true" || value->json == "false") {
        xml += fmt::format(R"(<c t="b"><v>{:d}</v></c>)", value->json == "true");
      } else if (is_exact_number(value->json)) {
        xml += fmt::format("<c><v>{}</v></c>", value->json);
      } else if (excel_length(value->text) <= kMaxCellCharacters) {
        append_string_cell(value->text, xml);
      } else {
        fail("a value of {} is longer than the {} characters that an Excel cell holds. {}.",
             json_string(layout_.columns()[index].name), format_count(kMaxCellCharacters), kOtherFormatAdvice);
      }
    });
    return {std::move(xml += "</row>\n")};
  }

  bool needs_packing() const override { return true; }
  void pack(const WrittenTable& table, const ByteSink& sink) const override { zip_sheet(table.bytes, sink); }

  void check_room(RowNumber count, const std::function<RowNumber(RowNumber)>& row_at) const override {
    require_row_room(count);
    for (RowNumber i = 0; i < count; ++i) {
      const TableRow row = input_.read_row(row_at(i));
      for (const OutputColumn& column : layout_.columns()) {
        const Cell* cell = column.type ? nullptr : row.find(column.source);
        if (cell == nullptr || excel_length(cell->text) <= kMaxCellCharacters) continue;
        fail(
            "{}: {} is longer than the {} characters that an Excel cell holds. Leave it out with --keep, or write "
            "another format.",
            input_.place(row_at(i)), json_string(column.name), format_count(kMaxCellCharacters));
      }
    }
  }

 private:
  TableLayout layout_;
  const Input& input_;
};

}  // namespace

std::unique_ptr<TableWriter> make_workbook_writer(TableLayout layout, const Input& input) {
  return std::make_unique<WorkbookWriter>(std::move(layout), input);
}

void join_workbooks(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink) {
  File rows = File::scratch(scratch_folder);
  int64_t count = 0;
  for (const File& part : parts) {
    int lines_to_skip = &part == parts.data() ? 1 : 2;
    std::string pending;  // What follows the last line break closes the sheet.
    const ByteSink copy = [&](std::string_view bytes) {
      for (pending += bytes; lines_to_skip > 0 && pending.find('\n') != pending.npos; --lines_to_skip)
        pending.erase(0, pending.find('\n') + 1);
      const std::string_view whole = std::string_view(pending).substr(0, pending.rfind('\n') + 1);
      count += std::ranges::count(whole, '\n');
      rows.append(whole);
      pending.erase(0, whole.size());
    };
    read_archive(part, UINT64_MAX, [&](const std::string& name) { return name == kSheetPart ? copy : nullptr; });
  }
  require_row_room(count - 1);
  zip_sheet(rows, sink);
}

}  // namespace millrace
