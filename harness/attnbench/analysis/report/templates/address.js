// The address holds the reader's choices, so that a reload or a link shows the same view:
// #dtype=float16&seq=1024&seq=4096&chart=tflops&sort=-time_ms.
const choice = () => new URLSearchParams(location.hash.slice(1));

// A control without values selects all rows. One with an empty value selects none.
function choose(name, values) {
  const next = choice();
  next.delete(name);
  for (const value of values) next.append(name, value);
  history.pushState(null, "", `#${next}`);
  if (name === "sort") showTable(selected);
  else if (name === "chart" || name === "unfold") showCharts(selected);
  else update();
}
