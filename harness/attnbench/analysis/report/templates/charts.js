// One chart for each sweep, drawn when it comes into view. figures.py does the same for PNG and SVG.
const MOST_SERIES = 24;
const LEGEND_ENTRY = 175;
const views = [];
const waiting = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => (waiting.unobserve(target), target.draw())),
  { rootMargin: "400px" },
);

const drawnBy = (chart, rows) => rows.filter((row) => chart.needs.every((name) => row[name] != null));

function fitted(spec, count, width) {
  const { least, margin, across } = spec.usermeta;
  const room = Math.max(1, Math.floor(width / (least + margin)));
  const columns = across ? (room < across ? 1 : across) : Math.ceil(count / Math.ceil(count / room));
  const legend = { ...data.config.legend, columns: Math.max(1, Math.floor(width / LEGEND_ENTRY)) };
  const panel = { ...spec.spec, width: Math.min(720, Math.max(120, Math.floor(width / columns) - margin)) };
  // On a phone, a title may start above the labels.
  const header = { ...data.config.header, labelAnchor: width < 500 ? "end" : "start" };
  return { ...spec, background: "transparent", columns, spec: panel, config: { ...data.config, legend, header } };
}

function figureOf(chart, rows) {
  const sweep = data.sweeps[rows[0].sweep];
  const { panel, most } = sweep.specs[chart.name].usermeta;
  const all = grouped(rows.map((row) => ({ ...row, series: row[chart.series] })), (row) => row[panel]);
  const kept = thinned(all, most);
  const present = new Set(kept.flat().map((row) => row.series));
  const series = sweep.looks.filter((look) => present.has(look.series));
  const places = new Map(series.slice(0, MOST_SERIES).map((look, place) => [look.series, place]));
  const values = kept.flat().filter((row) => places.has(row.series));
  values.sort((a, b) => places.get(b.series) - places.get(a.series)); // the best lies on top
  const notes = [
    chart.note,
    kept.length < all.length && `Only ${kept.length} of ${whole(all.length)} panels are drawn, evenly spread. The controls choose others.`,
    series.length > MOST_SERIES && `Only the ${MOST_SERIES} best placed of ${series.length} backends are drawn.`,
  ];
  const place = element("div", "chart");
  place.onmouseleave = () => (tip.hidden = true);
  place.draw = async () => {
    const params = [{ name: "looks", value: series.slice(0, MOST_SERIES) }];
    const spec = { ...fitted(sweep.specs[chart.name], kept.length, place.clientWidth), params, data: { values } };
    // `ast` interprets the expressions, so the page need not allow eval.
    const options = { ast: true, actions: false, renderer: "svg", tooltip: false };
    const { view } = await vegaEmbed(place.appendChild(element("div")), spec, options);
    view.addEventListener("pointermove", (event, item) => showTip(event, item?.mark.marktype !== "line" && records[item?.datum?.index]));
    views.push(view);
    place.classList.add("drawn");
  };
  waiting.observe(place);
  const about = element("p", "muted small", [sweep.title, sweep.fixed].filter(Boolean).join("; "));
  return element("figure", "", element("h3", "", chart.title), about, place, element("figcaption", "muted small", notes.filter(Boolean).join(" ")));
}

function showCharts(rows, name, choose) {
  const offered = data.charts.filter((chart) => drawnBy(chart, rows).length);
  const chart = offered.find((it) => it.name === name) ?? offered[0];
  const tabs = offered.map((it) => {
    const tab = element("button", "", it.tab);
    [tab.role, tab.ariaSelected, tab.onclick] = ["tab", String(it === chart), () => choose(it.name)];
    return tab;
  });
  byId("tabs").replaceChildren(...tabs);
  waiting.disconnect();
  for (const view of views.splice(0)) view.finalize();
  byId("figures").replaceChildren(...(chart ? grouped(drawnBy(chart, rows), (row) => row.sweep).map((own) => figureOf(chart, own)) : []));
}
