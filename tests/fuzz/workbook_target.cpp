// Excel workbooks, from the XML of their parts; and Arrow batches. Any sheet that opens has rows that can be read.
#include <fcntl.h>

#include "base/json.h"
#include "fuzz/target.h"
#include "io/archive.h"
#include "table/input.h"
#include "table/readers/arrow_stream.h"

namespace millrace::fuzz {
namespace {

void run_arrow(std::string_view bytes) {
  const ArrowMessage message = locate_arrow_message(File(write_file("batch", bytes), O_RDONLY), 0);
  for (int64_t row = 0; row < std::min<int64_t>(message.rows, 9); ++row) {
    for (const auto& value : read_arrow_row(bytes.substr(0, message.size), row)) {
      require(!value || (value->begin() >= bytes.begin() && value->end() <= bytes.end()),
              "a value lies within its batch");
    }
  }
}

void run_workbook(std::string_view input) {
  const Parts parts(input);
  const std::filesystem::path& folder = fresh_folder();
  if (const auto batch = parts.find("arrow")) return run_arrow(*batch);
  std::vector<ZipEntry> entries;
  for (const char* name : {"_rels/workbook.xml.rels", "workbook.xml", "styles", "strings", "sheet"}) {
    if (const auto text = parts.find(name)) entries.push_back({std::string("xl/") + name, std::string(*text)});
  }
  std::string zip;
  write_zip(entries, [&](std::string_view bytes) { zip += bytes; });
  const Input table({.paths = {write_file("in.xlsx", zip)},
                     .no_header = parts.find("no header").has_value(),
                     .scratch_folder = folder});
  for (RowNumber row = 0; row < std::min<RowNumber>(table.rows(), 100); ++row) {
    for (const Cell& cell : table.read_row(row).cells)
      require(succeeds([&] { parse_json(cell.json, "a cell"); }), "a cell is JSON");
  }
}

std::vector<std::string> workbook_seeds() {
  using std::string_literals::operator""s;
  const std::string book =
      part("_rels/workbook.xml.rels",
           R"(<R><R Id="1" Type="/worksheet" Target="sheet"/><R Type="/styles" Target="/xl/styles"/>
        <R Type="/sharedStrings" Target="strings"/></R>)") +
      part("workbook.xml", R"(<w><workbookPr date1904="1"/><sheet name="A" r:id="1"/></w>)") +
      part(
          "styles",
          R"(<s><numFmts><numFmt numFmtId="200" formatCode="[h]:mm"/></numFmts><cellXfs><xf/><xf numFmtId="14"/><xf numFmtId="200"/></cellXfs></s>)") +
      part("strings", "<s><si><t>a_x000D_</t></si><si><r><t>b</t></r><rPh><t>c</t></rPh></si></s>") +
      part("sheet",
           R"(<s><row r="2"><c r="B2" t="s"><v>0</v></c><c t="s"><v>1</v></c></row><row><c s="1"><v>45000.5</v></c>
        <c s="2"><v>1.5</v></c><c t="b"><v>1</v></c><c t="inlineStr"><is><t>x</t></is></c><c><f>1</f></c><c t="e"><v>#N/A</v></c></row></s>)");
  // One column with one row, "a".
  const std::string batch =
      "\xFF\xFF\xFF\xFF\x70\0\0\0"
      "\x10\0\0\0"
      "\x0C\0\x10\0\0\0\x04\0\x08\0\x0C\0"
      "\x0C\0\0\0\x03\0\0\0\x14\0\0\0\x10\0\0\0"
      "\x0A\0\x0C\0\x04\0\0\0\x08\0\0\0"
      "\x0C\0\0\0\x01\0\0\0\x04\0\0\0"
      "\x03\0\0\0"s +
      std::string(24, '\0') +
      "\x08\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0"
      "\0\0\0\0\x01\0\0\0"
      "a\0\0\0\0\0\0\0"s;
  return {book, book + part("no header", ""), part("arrow", batch)};
}

const Registration kWorkbook({"workbook", run_workbook, workbook_seeds, {"table/readers"}, 500});

}  // namespace
}  // namespace millrace::fuzz
