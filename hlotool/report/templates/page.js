"use strict";
const CONTEXT = 2;
const BATCH = 400; // rows drawn at once, which keeps the page quick for any size of program

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function found(text, query) {
  const parts = [], lower = text.toLowerCase();
  let from = 0;
  for (let at; query && (at = lower.indexOf(query, from)) >= 0; from = at + query.length) {
    parts.push(text.slice(from, at), element("mark", "", text.slice(at, at + query.length)));
  }
  return [...parts, text.slice(from)];
}

function differing(text, other) {
  const words = (line) => line.split(/([\w%#.-]+(?:\[[\d,]*\])?|\{[\d,]*\})/);
  const known = new Set(words(other));
  return words(text).map((word, i) => (i % 2 && !known.has(word) ? element("b", "", word) : word));
}

function drawRow(row, query) {
  const cell = (text, other, tone) => {
    if (text === null) return element("div", "absent");
    const parts = query || row.same || other === null ? found(text, query) : differing(text, other);
    return element("div", row.same ? "" : tone, ...parts);
  };
  const cells = [cell(row.before, row.after, "old"), cell(row.after, row.before, "new")];
  if (row.source && (query || !row.same)) {
    const name = row.source.split(" → ").map((line) => line.split(/[\\/]/).pop()).join(" → ");
    cells[row.after === null ? 0 : 1].append(element("i", "", ...found(name, query)));
  }
  return Object.assign(element("div", "row", ...cells), { title: row.source });
}

function setUp(section, data) {
  const rows = data.rows.map(([source, before, after = before]) => (
    { before, after, same: before === after, source: data.sources[source] }
  ));
  const search = section.querySelector("input[type=search]");
  const folding = section.querySelector("input[type=checkbox]");
  let query = "";

  function fold(label, draw) {
    const button = element("button", "fold", label);
    button.addEventListener("click", () => button.replaceWith(...draw()));
    return button;
  }

  function drawRange(from, to, isShown) {
    const nodes = [];
    while (from < to && nodes.length < BATCH) {
      let end = from;
      while (end < to && !isShown(end)) end++;
      const start = from;
      if (end - start > 1) {
        const label = `${end - start} ${query ? "other" : "unchanged"} lines`;
        nodes.push(fold(label, () => drawRange(start, end, () => true)));
        from = end;
      } else {
        nodes.push(drawRow(rows[from++], query));
      }
    }
    if (from < to) nodes.push(fold(`show more of the last ${to - from} lines`, () => drawRange(from, to, isShown)));
    return nodes;
  }

  function draw() {
    query = search.value.trim().toLowerCase();
    const matches = (row) => [row.before, row.after, row.source].some((text) => text?.toLowerCase().includes(query));
    const wanted = rows.map(query ? matches : (row) => !row.same || !folding.checked);
    const reach = query ? 0 : CONTEXT;
    const isShown = (i) => wanted.slice(Math.max(i - reach, 0), i + reach + 1).includes(true);
    section.querySelector("output").textContent = query ? `${wanted.filter(Boolean).length} found` : "";
    section.querySelector(".rows").replaceChildren(...drawRange(0, rows.length, isShown));
  }

  search.addEventListener("input", draw);
  folding.addEventListener("change", draw);
  draw();
}

for (const [id, data] of Object.entries(JSON.parse(document.getElementById("rows").textContent))) {
  setUp(document.getElementById(id), data);
}
// A link to a fragment would leave the page inside a notebook's frame.
for (const button of document.querySelectorAll("[data-goto]")) {
  button.addEventListener("click", () => document.getElementById(button.dataset.goto).scrollIntoView());
}
