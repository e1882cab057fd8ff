#include "table/input.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "support/support.h"
#include "table/column_names.h"
#include "table/readers/delimited.h"
#include "table/table_writer.h"

namespace millrace {
namespace {

using Texts = std::vector<std::string>;
using std::string_literals::operator""s;

Input open_table(const testing::TempDir& folder, const std::string& name, const std::string& contents) {
  return Input({.paths = {folder.write(name, contents)}, .wanted_columns = {"text"}, .scratch_folder = folder.path()});
}

// For each row "LINE:TEXT", or "LINE!PROBLEM" for one that fails.
Texts read_texts(const std::string& name, const std::string& contents) {
  const testing::TempDir folder;
  const Input input = open_table(folder, name, contents);
  const size_t column = find_column(input.columns(), "text", "{text}");
  Texts texts;
  for (RowNumber number = 0; number < input.rows(); ++number) {
    const TableRow row = input.read_row(number);
    const Cell* cell = row.find(column);
    const std::string text = cell != nullptr ? clean_text(*cell) : "(absent)";
    texts.push_back(std::to_string(input.line(number)) +
                    (row.problem.empty() ? ":" + text : "!" + row.problem.substr(0, 20)));
  }
  return texts;
}

struct ReadingCase {
  std::string name;
  std::string contents;
  Texts expected;
};

TEST(Input, ReadsFilesAsPeopleSaveThem) {
  const ReadingCase cases[] = {
      {"bom-crlf.csv", "\xEF\xBB\xBFtext,id\r\n\"a\r\nb\",1\r\nc,2", {"2:a\nb", "4:c"}},
      {"cr.csv", "id,text\r1,a\r2,b\r", {"2:a", "3:b"}},
      {"utf16.csv", "\xFF\xFEt\0e\0x\0t\0\n\0\xE9\0"s, {"2:é"}},
      {"windows.csv", "text\ncaf\xE9 \x80\nplain", {"2!the row is not valid", "3:plain"}},
      {"gbk.csv", "text\n\xB7\xBF\xBC\xE4\xBA\xDC\n", {"2!the row is not valid"}},
      {"bare-cr.csv", "text,id\ngood\rand cheap,1\nbad,2\n", {"2:good\nand cheap", "3:bad"}},
      {"cr-cr-lf.csv", "id,text\r\r\n1,a\r\r\n2,b\r\r\n", {"2:a", "3:b"}},
      {"from-r.tsv", "text\tn\n1\tgood\t3\n", {"2:good"}},
      {"comma-in-prose.csv", "id,text\n1,good, cheap\n", {"2!the row has 3 cells "}},
      {"nan.jsonl", R"({"id": 1, "text": "NaN", "score": NaN, "max": -Infinity})", {"1:NaN"}},
      {"one-bad-byte.csv", "text\né é\n\xE9\n", {"2:é é", "3!the row is not valid"}},
      {"semicolons.csv", "id;text\n1;a, b\n2;c, d\n", {"2:a, b", "3:c, d"}},
      {"sep.csv", "sep=;\nid;text\n1;a\n", {"3:a"}},
      {"title.csv", "Tickets for March,,\n,,\nid,Text ,x\n1,a,\n,,\n\n2,b,\n", {"4:a", "7:b"}},
      {"title-is-the-name.csv", "Text\nid,text\n1,a\n", {"3:a"}},
      {"padded.csv", "id, text\n1, a\n2, \"b, c\"\n", {"2:a", "3:b, c"}},
      {"one-column.csv", "text\nhello, text\n\"\"\n\nb\n", {"2:hello, text", "3:", "5:b"}},
      {"quotes.csv",
       "id,text\n1,\"a \"\"b\"\"\"\n2,5\" nail\n3,\"So\" he said\n",
       {"2:a \"b\"", "3:5\" nail", "4:\"So\" he said"}},
      {"open-quote.csv", "id,text\n1,\"a\n2,b\n3,\"c\"\n", {"2!a cell opens a quote", "3:b", "4:c"}},
      {"ragged.csv", "id,text,x\n1,a\n2,b,c,,\n3,a,b,c\n4\n", {"2:a", "3:b", "4!the row has 4 cells ", "5:(absent)"}},
      {"trailing.csv", "id,text\n1,a,\n2,b,\n3,c, d,\n", {"2:a", "3:b", "4!the row has 3 cells "}},
      {"pushed-along.csv", "id,text,notes\n1,a,\n2,b, c,\n", {"2:a", "3!the row has 4 cells "}},
      {"stray-quotes.tsv", "id\ttext\n1\t\"a\n2\tb\n3\t5\"\n", {"2:\"a", "3:b", "4:5\""}},
      {"quoted.tsv", "id\ttext\n1\t\"a\nb\"\n", {"2:a\nb"}},
      {"lines.jsonl",
       "\n{\"text\": \"a\\u2028\\\\\"}\r\n{\"text\": 1.10}\n{\"text\": null}\n{}\n{\"text\n[1]",
       {"2:a\u2028\\", "3:1.10", "4:", "5:(absent)", "6!the row is not valid", "7!the row is not an ob"}},
      {"array.json", "[\n {\"text\": \"]\"},\n {\"text\":\n  [1,\n   2]},\n]\n", {"2:]", "3:[1,2]"}},
      {"indented.jsonl", "{\n  \"text\": \"a\"\n}\n{\n  \"text\": \"b\"\n}\n", {"1:a", "4:b"}},
      {"no-extension", "{\"TEXT\": \"a\"}", {"1:a"}},
      {"deep.jsonl", "{\"text\":" + std::string(100000, '[') + "\n{\"text\":\"a\"}", {"1!the row is not valid", "2:a"}},
  };
  for (const ReadingCase& c : cases) EXPECT_EQ(read_texts(c.name, c.contents), c.expected) << c.name;
}

TEST(Input, NamesWhatIsWrongWithAFile) {
  const ReadingCase cases[] = {
      {"a.csv", "id,body\n1,text\n2,b\n", {R"(Its columns are: "id", "body")"}},
      {"a.csv", "id;body\n1;a\n", {R"(Its columns are: "id", "body")"}},
      {"a.csv", "Text,TEXT\na,b\n", {"could mean column 1 or column 2"}},
      {"a.csv", "\n\n", {"is empty"}},
      {"a.csv", "PK\x03\x04....", {"damaged"}},
      {"a.csv", "\0t\0e\0x\0t\0\n\0\xE9"s, {"--encoding"}},
      {"a.csv", std::string(1 << 21, 'x') + ",text\n1,a\n", {"longer than the limit of 1 MiB"}},
      {"a.csv.gz", "\x1F\x8B\x08\0\0\0\0\0\0\x03"s, {"cut short"}},
      {"a.json", "[{\"text\": \"a\"},\n{\"text\": ", {"line 2"}},
      {"a.json", "[{\"text\": \"a\"}", {"cut short"}},
      {"a.json", "[{\"text\": \"a\"}]\n[]", {"after the end"}},
  };
  for (const ReadingCase& c : cases) {
    EXPECT_TRUE(testing::fails_with([&] { read_texts(c.name, c.contents); }, c.expected.front())) << c.contents;
  }
}

TEST(Input, KeepsALastLetterThatAnAccentCouldFollow) {
  const testing::TempDir folder;
  const Input input(
      {.paths = {folder.write("a.csv", "text\nabc")}, .encoding = "CP1258", .scratch_folder = folder.path()});
  EXPECT_EQ(input.read_text(0), "abc");
}

TEST(Input, ARowPastTheSizeLimitFailsAlone) {
  const std::string contents = "id,text\n1,\"" + std::string(kMaxRowBytes, 'x') + "\"\n2,b\n";
  EXPECT_EQ(read_texts("a.csv", contents), (Texts{"2!the row is larger th", "3:b"}));
  const testing::TempDir folder;
  const TableRow row = open_table(folder, "a.csv", contents).read_row(0);
  ASSERT_EQ(row.cells.size(), 1U);
  EXPECT_EQ(row.cells[0].text, "1");
}

TEST(Input, RowsThatTwoStrayQuotesWeldTogetherFail) {
  std::string contents = "id,text\n1,\"Best kettle\n";
  for (int id = 2; id < 1000; ++id) contents += std::to_string(id) + ",fine\n";
  contents += "1000,screen is 15\"\n1001,end\n";
  EXPECT_EQ(read_texts("a.csv", contents), (Texts{"2!a quoted cell runs o", "1002:end"}));
  const testing::TempDir folder;
  EXPECT_EQ(Input({.paths = {folder.write("a.csv", contents)}, .trust_quotes = true}).read_row(0).problem, "");

  std::string letter;
  for (int line = 0; line < 20; ++line) letter += line % 3 == 0 ? "Dear all\n" : "well, so it goes\n";
  EXPECT_EQ(read_texts("a.csv", "id,text\n1,\"" + letter + "\"\n"), Texts{"2:" + letter});
}

TEST(Input, RowsThatStraddleTheScannersWindowAreWhole) {
  std::mt19937 random(1);
  std::string csv = "id,text\r\n";
  std::string array = "[\n";
  Texts expected;
  for (int line = 2; csv.size() < 5 << 20; line += 2) {
    const std::string text(random() % 50'000, 'x');
    csv += "1,\"" + text + "\r\n\"\r\n";
    array += R"({"text": ")" + text + "\\n\"\n},\n";
    expected.push_back(std::to_string(line) + ":" + text + "\n");
  }
  EXPECT_TRUE(read_texts("a.csv", csv) == expected);
  EXPECT_TRUE(read_texts("a.json", array + "]") == expected);
}

TEST(Input, DigestFollowsContentAlone) {
  const testing::TempDir folder;
  const Digest plain = open_table(folder, "a.csv", "id,text\n1,é\n").facts().digest;
  EXPECT_EQ(plain, open_table(folder, "b.csv", "\xEF\xBB\xBFid,text\r\n\r\n1,é").facts().digest);
  EXPECT_NE(plain, open_table(folder, "c.csv", "id,text\n1,e\n").facts().digest);
  EXPECT_NE(plain, open_table(folder, "d.csv", "text,id\n1,é\n").facts().digest);
}

TEST(Input, NoticesAChangeUnderIt) {
  const testing::TempDir folder;
  const Input input = open_table(folder, "a.csv", "text\nabc\n");
  folder.write("a.csv", "text\nabd\n");
  EXPECT_TRUE(testing::fails_with([&] { input.read_row(0); }, "changed at line 2"));
}

TEST(Input, NoticesThatTheSourceOfItsCopyHasGrown) {
  const testing::TempDir folder;
  const Input input(
      {.paths = {folder.write("a.csv", "text\ncaf\xE9 au")}, .encoding = "latin1", .scratch_folder = folder.path()});
  input.check_for_growth();
  folder.write("a.csv", "text\ncaf\xE9 au lait\n");
  EXPECT_TRUE(testing::fails_with([&] { input.check_for_growth(); }, "still being written"));
}

TEST(Delimited, ReadsBackWhateverIsWritten) {
  std::mt19937 random(1);
  const testing::TempDir folder;
  const Input input = open_table(folder, "a.csv", "a,b,text\n");
  for (int trial = 0; trial < 2000; ++trial) {
    const bool is_csv = trial % 2 == 0;
    Texts texts(3);
    TableRow row;
    for (size_t column = 0; column < texts.size(); ++column) {
      for (size_t size = random() % 5; size > 0; --size) texts[column] += "x \",;\t\r\n"[random() % 8];
      row.cells.push_back({column, texts[column]});
    }
    const std::string line = make_table_writer(input, {}, {is_csv ? TableFormat::csv : TableFormat::tsv}, folder.path())
                                 ->write(row, {})
                                 .bytes;
    Texts cells;
    ASSERT_EQ(read_delimited_record(line + "\"next", {is_csv ? ',' : '\t'}, &cells).full_size, line.size()) << line;
    ASSERT_EQ(cells, texts) << line;
  }
}

TEST(Spreadsheets, FormulasAreToldFromNumbers) {
  for (const char* cell : {"=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "- item", "-E1", "=5"}) {
    EXPECT_TRUE(reads_as_formula(cell)) << cell;
  }
  for (const char* cell : {"-5", "+1,234.50", "-0,5", "-1e-3", "-12%", "-", "a=b", ""}) {
    EXPECT_FALSE(reads_as_formula(cell)) << cell;
  }
}

}  // namespace
}  // namespace millrace
