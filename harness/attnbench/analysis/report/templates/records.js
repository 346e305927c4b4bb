// The rows, and what every part of the page uses. Text from the results reaches the page only as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const looks = new Map(data.looks);
const records = Array.from({ length: data.count }, (_, index) => ({ index }));
for (const [name, { values, texts }] of Object.entries(data.columns)) {
  records.forEach((record, index) => (record[name] = texts ? texts[values[index]] : values[index]));
}

// Where and how a row was measured. Each is named only if the rows differ in it.
const SETTING = { scenario: "scenario", device: "GPU", timer: "timer", load: "load", cache: "cache", launch: "launch" };
const varies = (name) => data.columns[name]?.texts?.filter(Boolean).length > 1;
const settingColumns = Object.keys(SETTING).filter(varies);
const settingOf = (row) => settingColumns.map((name) => row[name]).filter(Boolean).join(", ");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

const distinct = (items) => [...new Set(items)];
const whole = (count) => count.toLocaleString("en");
const countOf = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const times = (ratio) => `${ratio.toFixed(2)}×`;
const few = (names, most = 4) => names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
const warningsOf = (record) => record.warnings?.split(" | ") ?? [];
const rankWarningsOf = (record) => warningsOf(record).filter((text) => !text.startsWith(data.rules.wall));
const figure = (value, digits = 3) => (value >= 10 ** (digits - 1) ? whole(Math.round(value)) : value.toPrecision(digits));

// Returns a limited number of items, evenly spread from the first to the last.
function thinned(items, most) {
  if (items.length <= most) return items;
  return Array.from({ length: most }, (_, at) => items[Math.round((at * (items.length - 1)) / Math.max(most - 1, 1))]);
}

function markOf(backend) {
  const mark = element("span", "mark", `${looks.get(backend).glyph}\uFE0E`);
  mark.style.color = looks.get(backend).colour;
  mark.ariaHidden = "true";
  return mark;
}
