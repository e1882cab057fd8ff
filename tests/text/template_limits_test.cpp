// A model's template is not trusted: whatever it does must count against the limit on steps.
#include <gtest/gtest.h>

#include <string>

#include "support/support.h"
#include "text/jinja/template.h"

namespace millrace {
namespace {

// Setting up takes a fifth of the limit.
std::string render_within_steps(const std::string& source) {
  const std::string set_up = R"({% set text = 'a' * 20000 %}{% set other = 'a' * 20000 %}{% set list = range(2000) %}
      {% set n = namespace(a=0, b=0) %}
      {% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %})";
  return jinja::Template(set_up + source).render({}, 0, 50'000).text();
}

TEST(TemplateLimits, CountWorkWithinOneOperation) {
  EXPECT_NO_THROW(render_within_steps("{{ text | length }}"));
  for (const std::string expression :
       {"n.a == n.b", "n.a < n.b", "n.a", "n.a | tojson", "list | unique", "([[0]] * 999) | sum(start=[])",
        "([text] * 999) | map('upper')", "([list] * 999) | map('list')", "text.strip(other)", "(other ~ 'b') in text",
        "text.rfind(other ~ 'b')", "([0] * 999) | map('tojson', separators=(text, text))"}) {
    EXPECT_TRUE(testing::fails_with([&] { render_within_steps("{{ " + expression + " }}"); }, "steps")) << expression;
  }
}

TEST(TemplateLimits, CountWorkThatMakesNothing) {
  for (const std::string expression :
       {"text | length", "text == other", "text[-1]", "text.startswith(other)", "text.split()", "-1 in list",
        "list | select('none')", "([''] * 9) | join(text)"}) {
    const std::string loop = "{% for i in range(999) %}{% set unused = " + expression + " %}{% endfor %}";
    EXPECT_TRUE(testing::fails_with([&] { render_within_steps(loop); }, "steps")) << expression;
  }
}

TEST(TemplateLimits, BoundFiltersThatCallFilters) {
  std::string names;
  for (int i = 0; i < 200; ++i) names += "'map', ";
  EXPECT_TRUE(testing::fails_with([&] { render_within_steps("{{ 'a' | map(" + names + ") }}"); }, "160 arguments"));
}

}  // namespace
}  // namespace millrace
