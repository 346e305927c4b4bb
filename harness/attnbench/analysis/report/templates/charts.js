// One chart for each sweep, drawn when it comes into view. figures.py does the same for PNG and SVG.
const LEGEND_ENTRY = 175;
const PRINT_WIDTH = 1000; // the style sheet scales it to the paper
const views = [];
const waiting = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => target.draw()),
  { rootMargin: "400px" },
);

const drawnBy = (chart, rows) => rows.filter((row) => chart.needs.every((name) => row[name] != null));
const drawCharts = (width) => Promise.all([...document.querySelectorAll(".chart")].map((place) => place.draw(width)));

function fitted(spec, count, width, parameters) {
  const { least, widest, margin, across } = spec.usermeta;
  const room = Math.max(1, Math.floor(width / (least + margin)));
  const columns = across ? (room < across ? 1 : across) : Math.ceil(count / Math.ceil(count / room));
  const legend = { ...data.config.legend, columns: Math.max(1, Math.floor(width / LEGEND_ENTRY)) };
  const panelWidth = Math.min(widest, Math.max(120, Math.floor(width / columns) - margin));
  const params = Object.entries({ ...parameters, panelWidth, theme: data.theme }).map(([name, value]) => ({ name, value }));
  // On a phone, a title may start above the labels.
  const header = { ...data.config.header, labelAnchor: width < 500 ? "end" : "start" };
  const config = { ...data.config, legend, header };
  return { ...spec, background: "transparent", columns, params, spec: { ...spec.spec, width: panelWidth }, config };
}

async function draw(place, spec) {
  // `ast` interprets the expressions, so the page need not allow eval.
  const options = { ast: true, actions: false, renderer: "svg", tooltip: false };
  const { view } = await vegaEmbed(place.appendChild(element("div")), spec, options);
  for (const type of ["pointermove", "pointerdown"]) view.addEventListener(type, showMarkTip);
  views.push(view);
  place.style.minHeight = "";
  place.classList.add("drawn");
}

function foldButton(fold) {
  const button = element("button", "link", fold ? "Show every backend" : "Fold the slow backends away");
  button.onclick = () => choose("unfold", fold ? ["1"] : []);
  return button;
}

// Until it is drawn, the chart keeps the height of the one that it replaces, so that the page does not jump.
function figureOf(chart, rows, height) {
  const sweep = data.sweeps[rows[0].sweep];
  const steps = distinct(rows.map((row) => row.step_title));
  const spec = (steps.length > 1 && sweep.alongAxis[chart.name]) || sweep.specs[chart.name];
  const { panel, most, most_series: mostSeries } = spec.usermeta;
  const all = grouped(rows.map((row) => ({ ...row, series: row[chart.series] })), (row) => row[panel]);
  const kept = thinned(all, most);
  const present = new Set(kept.flat().map((row) => row.series));
  const series = sweep.looks.filter((look) => present.has(look.series)).slice(0, mostSeries ?? Infinity);
  const places = new Map(series.map((look, place) => [look.series, place]));
  const values = kept.flat().filter((row) => places.has(row.series));
  values.sort((a, b) => places.get(b.series) - places.get(a.series)); // the best lies on top
  const fold = !choice().has("unfold");
  const notes = [
    (fold || !chart.folds) && chart.note,
    kept.length < all.length && `Only ${kept.length} of ${whole(all.length)} panels are drawn, evenly spread. The controls choose others.`,
    series.length < present.size && `Only the ${series.length} best placed of ${present.size} backends are drawn.`,
  ];
  const place = element("div", "chart");
  let drawing;
  if (height) place.style.minHeight = `${height}px`;
  place.onpointerleave = leave;
  place.draw = (width = place.clientWidth) =>
    (drawing ??= draw(place, { ...fitted(spec, kept.length, width, { looks: series, fold }), data: { values } }));
  waiting.observe(place);
  const subject = [sweep.title, sweep.fixed, panel === "pair" && steps.length === 1 && steps[0]].filter(Boolean).join("; ");
  const heading = element("h3", "", chart.title, " ", chart.folds && series.length > data.rules.leastLines + 1 && foldButton(fold));
  return element("figure", "", heading, element("p", "muted small", subject), place, element("figcaption", "muted small", notes.filter(Boolean).join(" ")));
}

function showCharts(rows) {
  const offered = data.charts.filter((chart) => drawnBy(chart, rows).length);
  const hasRivals = distinct(rows.filter((row) => row.exact).map((row) => row.series).filter(Boolean)).length > 1;
  const named = (name) => offered.find((it) => it.name === name);
  const chart = named(choice().get("chart")) ?? named(hasRivals ? "leaders" : "time") ?? offered[0];
  const tabs = offered.map((it) => {
    const tab = element("button", "", it.tab);
    [tab.role, tab.ariaSelected, tab.onclick] = ["tab", String(it === chart), () => choose("chart", [it.name])];
    return tab;
  });
  const heights = [...document.querySelectorAll(".chart")].map((place) => place.offsetHeight);
  byId("tabs").replaceChildren(...tabs);
  waiting.disconnect();
  for (const view of views.splice(0)) view.finalize();
  const sweeps = chart ? grouped(drawnBy(chart, rows), (row) => row.sweep) : [];
  byId("figures").replaceChildren(...sweeps.map((own, at) => figureOf(chart, own, heights[at])));
}
