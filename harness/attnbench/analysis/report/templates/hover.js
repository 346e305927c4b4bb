// The row under the pointer: in the answer, a chart or the table.
const tip = byId("tip");
const hideTip = () => void (tip.hidden = true);
const leave = (event) => event.pointerType === "touch" || hideTip(); // a tapped tooltip stays when the finger lifts

function describe(row) {
  const withUnits = (units) =>
    Object.keys(units).filter((name) => row[name] != null).map((name) => `${figure(row[name])} ${units[name]}`).join(", ");
  return [
    row.label,
    row.case,
    settingOf(row),
    row.commit && `commit ${row.commit}`,
    row.time_ms && `${figure(row.time_ms, 4)} ms (${figure(row.time_low_ms, 4)} to ${figure(row.time_high_ms, 4)})`,
    row.rank ? `rank ${row.tied ? "=" : ""}${row.rank}, ${times(row.versus)} the best time` : row.status,
    withUnits({ tflops: "TFLOP/s", gb_per_s: "GB/s", roofline: "% of roofline" }),
    withUnits({ queued_ms: "ms queued", wall_ms: "ms wall" }),
    withUnits({ mean_error: "mean error", peak_mem_mib: "MiB", setup_s: "s of set-up" }),
    row.reason,
    ...warningsOf(row).map((warning) => `! ${warning}`),
  ].filter(Boolean).join("\n");
}

// The Backward chart makes three marks of one record, and `key` tells them apart.
function describeMark({ index, key }) {
  const row = records[index];
  const forward = records[row.forward];
  if (key !== "ratio") return describe(key === "forward_ms" ? forward : row);
  const timeOf = (one) => `${one.phase} ${figure(one.time_ms, 4)} ms`;
  const warnings = [forward, row].flatMap((one) => warningsOf(one).map((warning) => `! ${one.phase}: ${warning}`));
  const ratio = `${timeOf(row)} ÷ ${timeOf(forward)} = ${times(row.time_ms / forward.time_ms)}`;
  return [row.label, row.case, settingOf(row), ratio, ...warnings].filter(Boolean).join("\n");
}

// Points can lie on top of each other, so the tooltip names those that are hidden, too.
function showMarkTip(event, item) {
  if (item?.datum?.index == null || item.mark.marktype === "line") return hideTip();
  const points = document.elementsFromPoint(event.clientX, event.clientY).filter((it) => it.matches(".role-mark.mark-symbol path"));
  const others = distinct(points.map((it) => it.__data__.datum).filter((it) => it.index !== item.datum.index));
  const beneath = distinct(others.map((it) => `${it.label} ${figure(it.key === "forward_ms" ? it.forward_ms : it.time_ms, 4)} ms`));
  showTip(event, describeMark(item.datum) + (beneath.length ? `\nBeneath this mark: ${few(beneath, 6)}` : ""));
}

function showTip(event, text) {
  tip.hidden = false;
  tip.textContent = text;
  const beside = (at, size, room) => `${Math.max(0, at + size + 32 > room ? at - size - 14 : at + 14)}px`;
  tip.style.left = "0"; // so that it is measured unsqueezed
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
}

// If these elements are nested, the innermost one gives the tooltip.
function hoverable(made, row) {
  made.onpointermove = made.onpointerdown = (event) => (event.stopPropagation(), showTip(event, describe(row)));
  made.onpointerleave = leave;
  return made;
}

// Scrolling, or a touch elsewhere, hides the tooltip.
for (const type of ["scroll", "pointerdown", "pointercancel"]) addEventListener(type, hideTip, { capture: true });
