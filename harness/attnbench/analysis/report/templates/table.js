// The table of rows, and the backend filter. Text from the results reaches the page only through textContent.
const PAGE_ROWS = 100;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const columns = new Map(data.columns.map((column) => [column.name, column]));
const shownColumns = data.columns.filter((column) => !column.hidden);
const textColumns = data.columns.filter((column) => column.texts);
const slots = new Map(data.slots);
const tied = new Set(data.tied);
const view = { hiddenSlots: new Set(), sortBy: null, direction: 1, first: 0, rows: [] };
const digits = new Intl.NumberFormat("en", { minimumSignificantDigits: 4, maximumSignificantDigits: 4 });

function valueOf(name, row) {
  const column = columns.get(name);
  return column.texts ? column.texts[column.values[row]] : column.values[row];
}

function textOf(name, row) {
  const value = valueOf(name, row);
  if (value === null || typeof value === "string") return value ?? "";
  if (name === "rank") return (tied.has(row) ? "=" : "") + value;
  if (name === "versus") return `${value.toFixed(2)}×`;
  return value >= 1000 ? Math.round(value).toLocaleString("en") : digits.format(value);
}

const isShown = (row) => !view.hiddenSlots.has(slots.get(valueOf("backend", row)));

// A phrase that ends in a digit must end a number, so that "batch 1" does not find batch 16.
function finder(phrase) {
  const literal = phrase.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const pattern = new RegExp(literal + (/\d$/.test(phrase) ? "(?!\\d)" : ""), "i");
  const found = textColumns.map((column) => column.texts.map((text) => pattern.test(text ?? "")));
  return (row) => textColumns.some((column, index) => found[index][column.values[row]]);
}

function sortKeys(column) {
  if (!column.texts) return column.values;
  const { compare } = new Intl.Collator("en", { numeric: true });
  const places = new Map(column.texts.filter(Boolean).sort(compare).map((text, place) => [text, place]));
  return column.values.map((code) => places.get(column.texts[code]) ?? null);
}

function select() {
  const finders = byId("search").value.split(",").map((phrase) => phrase.trim()).filter(Boolean).map(finder);
  const status = byId("status").value;
  view.rows = data.order.filter(
    (row) => isShown(row) && (!status || valueOf("status", row) === status) && finders.every((finds) => finds(row)),
  );
  if (view.sortBy) {
    const keys = sortKeys(view.sortBy);
    // What was not measured comes last in either direction.
    view.rows.sort((a, b) => (keys[a] === null) - (keys[b] === null) || view.direction * (keys[a] - keys[b]));
  }
  turnTo(0);
}

function turnTo(first) {
  view.first = first;
  const page = view.rows.slice(first, first + PAGE_ROWS);
  byId("table").tBodies[0].replaceChildren(...page.map(tableRow));
  const [from, to, total] = [first + 1, first + page.length, view.rows.length].map((n) => n.toLocaleString("en"));
  byId("count").textContent = page.length ? `${from} to ${to} of ${total}` : "no row matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= view.rows.length;
}

function tableRow(row) {
  const line = document.createElement("tr");
  line.dataset.row = row;
  for (const column of shownColumns) {
    const cell = line.insertCell();
    cell.textContent = textOf(column.name, row);
    if (!column.texts) cell.className = "number";
    if (column.name === "status" && cell.textContent === "wrong") cell.className = "wrong";
  }
  return line;
}

function addHeading(column) {
  const heading = byId("table").tHead.rows[0].appendChild(document.createElement("th"));
  const button = heading.appendChild(document.createElement("button"));
  button.textContent = column.heading;
  if (!column.texts) heading.className = "number";
  button.onclick = () => {
    view.direction = view.sortBy === column ? -view.direction : 1;
    view.sortBy = column;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
    select();
  };
}

const boxes = [...byId("backends").querySelectorAll("input")];

function filterBackends() {
  view.hiddenSlots = new Set(boxes.filter((box) => !box.checked).map((box) => Number(box.value)));
  byId("hiding").textContent = [...view.hiddenSlots].map((slot) => `.slot-${slot} { display: none; }`).join("\n");
  select();
}

function checkAll(checked) {
  for (const box of boxes) box.checked = checked;
  filterBackends();
}

shownColumns.forEach(addHeading);
for (const status of columns.get("status").texts) byId("status").add(new Option(status, status));
byId("backends").onchange = filterBackends;
byId("show-all").onclick = () => checkAll(true);
byId("show-none").onclick = () => checkAll(false);
byId("search").oninput = byId("status").onchange = select;
byId("previous").onclick = () => turnTo(view.first - PAGE_ROWS);
byId("next").onclick = () => turnTo(view.first + PAGE_ROWS);
select();
