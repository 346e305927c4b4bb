// The row under the pointer, in a figure or in the table.
const REACH = 24; // in a figure's own units, of which it is 720 wide
const tip = byId("tip");

function describe(row) {
  const text = (name) => textOf(name, row);
  const withUnits = (...names) => names.filter(text).map((name) => `${text(name)} ${columns.get(name).heading}`).join(", ");
  return [
    text("backend") + (text("variant") === "default" ? "" : ` [${text("variant")}]`),
    text("case"),
    text("time_ms") && `${text("time_ms")} ms (${text("time_low_ms")} to ${text("time_high_ms")})`,
    text("rank") ? `rank ${text("rank")}, ${text("versus")} the best time` : text("status"),
    withUnits("tflops", "gb_per_s", "roofline"),
    withUnits("queued_ms", "wall_ms"),
    withUnits("peak_mem_mib", "setup_s"),
    text("remarks") && `! ${text("remarks")}`,
  ].filter(Boolean).join("\n");
}

function showTip(event, row) {
  tip.hidden = row === undefined;
  if (tip.hidden) return;
  tip.textContent = describe(row);
  const beside = (at, size, room) => `${Math.max(0, at + size + 32 > room ? at - size - 14 : at + 14)}px`;
  tip.style.left = "0"; // so that it is measured unsqueezed
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
}

function nearestRow(svg, spots, event) {
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  let [least, nearest] = [REACH, undefined];
  for (const [x, y, row] of spots) {
    const distance = Math.hypot(x - at.x, y - at.y);
    if (distance < least && isShown(row)) [least, nearest] = [distance, row];
  }
  return nearest;
}

function onHover(element, rowAt) {
  element.onpointermove = element.onpointerdown = (event) => showTip(event, rowAt(event));
  element.onmouseleave = () => (tip.hidden = true);
}

for (const figure of document.querySelectorAll("figure")) {
  const spots = JSON.parse(figure.dataset.spots);
  onHover(figure, (event) => nearestRow(figure.firstElementChild, spots, event));
}
onHover(byId("table").tBodies[0], (event) => {
  const line = event.target.closest("tr");
  return line ? Number(line.dataset.row) : undefined;
});
