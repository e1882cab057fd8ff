// Runs in a page that holds the report in frames of several widths, and notes how Chromium laid each one out.
function inspect(frame) {
  const page = frame.contentDocument;
  const all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  all("details").forEach((details) => (details.open = true));
  const figures = all("figure").map((figure) => {
    const texts = all("svg text", figure);
    return {
      section: figure.closest("section").id,
      bars: all("rect.solid, rect.hollow", figure).map((bar) => box(bar).width),
      points: all("circle.solid, circle.hollow", figure).map((point) => [box(point).x, box(point).y]),
      predicted: all(".hollow", figure).length,
      smallest_text: Math.min(...texts.map((text) => box(text).height)),
      cut_off: texts.filter((text) => !within(box(text), box(figure))).map((text) => text.textContent),
      collisions: texts.filter((a) => texts.some((b) => a !== b && overlap(box(a), box(b)))).map((a) => a.textContent),
    };
  });
  return {
    figures,
    sideways: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    tags: [...new Set(all("*").map((element) => element.localName))],
    dead_links: all("[href], [src]").filter((link) => !page.getElementById(link.getAttribute("href")?.slice(1))).length,
    text: page.body.innerText,
  };
}

addEventListener("load", () => {
  const frames = [...document.querySelectorAll("iframe")];
  document.body.textContent = encodeURIComponent(JSON.stringify(frames.map(inspect)));
});
