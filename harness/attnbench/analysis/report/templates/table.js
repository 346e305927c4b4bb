// The table of rows.
const PAGE_ROWS = 100;
const TIMES = { time_ms: "ms", versus: "vs best" };
const FIGURES = {
  time_low_ms: "low ms", time_high_ms: "high ms", tflops: "TFLOP/s", gb_per_s: "GB/s", queued_ms: "queued ms",
  wall_ms: "wall ms", plan_ms: "plan ms", mean_error: "error", peak_mem_mib: "MiB", setup_s: "setup s",
  roofline: "% of roofline",
};
const HEADINGS = {
  rank: "#", backend: "backend", variant: "variant", ...TIMES, status: "status", ...SETTING, difference: "case",
  ...FIGURES, started_at: "started", reason: "reason", warnings: "warnings",
};
const isNumber = (name) => name === "rank" || name in TIMES || name in FIGURES;
const table = { rows: [], first: 0 };

function saysSomething(name) {
  if (["rank", "versus", "backend", "status"].includes(name)) return true;
  if (name === "started_at") return records.some((row) => row.status.endsWith("(superseded)"));
  if (isNumber(name) || name === "reason" || name === "warnings") return records.some((row) => row[name]);
  return varies(name);
}
const shownColumns = Object.keys(HEADINGS).filter(saysSomething);

function textOf(name, row) {
  const value = row[name];
  if (value == null || !isNumber(name)) return value ?? "";
  if (name === "rank") return (row.tied ? "=" : "") + value;
  return name === "versus" ? times(value) : name === "mean_error" ? value.toExponential(1) : figure(value, 4);
}

function showTable(rows) {
  const sort = choice().get("sort") ?? "";
  const name = shownColumns.find((it) => sort === it || sort === `-${it}`);
  const direction = sort === name ? 1 : -1;
  shownColumns.forEach((it, at) => {
    byId("table").tHead.rows[0].cells[at].ariaSort = it !== name ? null : direction > 0 ? "ascending" : "descending";
  });
  const compare = isNumber(name) ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  // What was not measured comes last in either direction.
  const order = (a, b) => (a[name] == null) - (b[name] == null) || direction * compare(a[name], b[name]);
  table.rows = name ? [...rows].sort(order) : rows;
  turnTo(0);
}

// The style sheet lays out a narrow screen by these classes.
function inColumn(name, cell) {
  cell.classList.add(`of-${name}`, name in FIGURES ? "detail" : "basic", isNumber(name) ? "number" : "text");
  return cell;
}

function turnTo(first) {
  table.first = first;
  const page = table.rows.slice(first, first + PAGE_ROWS);
  const cell = (row, name) => inColumn(name, element("td", name === "status" && row.status === "wrong" ? "wrong" : "", textOf(name, row)));
  byId("table").tBodies[0].replaceChildren(...page.map((row) => hoverable(element("tr", "", shownColumns.map((name) => cell(row, name))), row)));
  byId("count").textContent = page.length ? `${whole(first + 1)} to ${whole(first + page.length)} of ${whole(table.rows.length)}` : "";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= table.rows.length;
}

for (const name of shownColumns) {
  const button = element("button", "", HEADINGS[name]);
  byId("table").tHead.rows[0].append(inColumn(name, element("th", "", button)));
  button.onclick = () => choose("sort", [choice().get("sort") === name ? `-${name}` : name]);
}
byId("previous").onclick = () => turnTo(table.first - PAGE_ROWS);
byId("next").onclick = () => turnTo(table.first + PAGE_ROWS);
