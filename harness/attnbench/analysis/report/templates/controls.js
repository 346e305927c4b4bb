// One set of controls for the whole page.
const reset = Object.assign(element("button", "", "reset"), { type: "button", onclick: () => (location.hash = "") });
let selected = [];

function addControl(control) {
  const { name, values, titles } = control;
  const button = (text, chosen) => Object.assign(element("button", "", text), { type: "button", onclick: () => choose(name, chosen) });
  control.boxes = values.map((value) => Object.assign(element("input"), { type: "checkbox", name, value }));
  control.summary = element("summary");
  const lines = control.boxes.map((box, at) =>
    element("div", "option", element("label", "", box, name === "backend" && markOf(box.value), titles[at]), button("only", [box.value])),
  );
  const details = element("details", "", control.summary, element("div", "menu", element("div", "option", button("all", [])), lines));
  details.dataset.name = name;
  details.onchange = () => {
    const ticked = control.boxes.filter((box) => box.checked).map((box) => box.value);
    choose(name, ticked.length === values.length ? [] : ticked.length ? ticked : [""]);
  };
  details.ontoggle = () => {
    const menu = details.lastChild;
    menu.style.left = `${Math.max(8, Math.min(details.getBoundingClientRect().left, innerWidth - menu.offsetWidth - 24)) - byId("controls").getBoundingClientRect().left}px`;
  };
  byId("controls").append(details);
}

function narrowed() {
  let rows = records;
  for (const { name, heading, values, titles, boxes, summary } of data.controls) {
    const wanted = choice().getAll(name);
    const kept = values.map((value) => !wanted.length || wanted.includes(value));
    boxes.forEach((box, at) => (box.checked = kept[at]));
    const chosen = titles.filter((_, at) => kept[at]);
    summary.textContent = !wanted.length ? heading : `${heading}: ${chosen.length === 1 ? chosen[0] : `${chosen.length} of ${values.length}`}`;
    summary.className = wanted.length ? "narrowed" : "";
    if (wanted.length) rows = rows.filter((row) => kept[row[`at_${name}`]]);
  }
  return rows;
}

function update() {
  selected = narrowed();
  reset.hidden = selected.length === records.length;
  byId("selected").textContent = (reset.hidden ? "" : `${whole(selected.length)} of `) + countOf(records.length, "row");
  for (const row of records) row.rank = row.versus = null; // a hidden row's tooltip can still be shown
  showAnswer(selected);
  showLeftOut(selected);
  showTable(selected);
  showCharts(selected);
}

// A chart's height is known only once it is drawn, so all are drawn before the page moves past them.
async function goTo(section) {
  if (section !== byId("charts")) await drawCharts();
  const controls = byId("controls");
  section.style.scrollMarginTop = `${getComputedStyle(controls).position === "sticky" ? controls.offsetHeight : 0}px`;
  section.scrollIntoView();
}

function followAddress() {
  update();
  const section = byId(location.hash.slice(1));
  if (section) goTo(section);
}

data.controls.forEach(addControl);
byId("controls").append(reset);
addEventListener("hashchange", followAddress);
document.addEventListener("click", (event) => {
  for (const open of byId("controls").querySelectorAll("[open]")) open.open = open.contains(event.target);
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  event.preventDefault(); // following it would clear the choice
  goTo(byId(link.hash.slice(1)));
});
let width = innerWidth;
addEventListener("resize", () => width !== innerWidth && ((width = innerWidth), showCharts(selected)));
addEventListener("beforeprint", () => (showCharts(selected), drawCharts(PRINT_WIDTH)));
addEventListener("afterprint", () => showCharts(selected));
followAddress();
