// The row under the pointer: in the answer, a chart or the table.
const tip = byId("tip");

function describe(row) {
  const withUnits = (units) =>
    Object.keys(units).filter((name) => row[name] != null).map((name) => `${figure(row[name])} ${units[name]}`).join(", ");
  return [
    row.label,
    row.case,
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

function showTip(event, row) {
  tip.hidden = !row;
  if (tip.hidden) return;
  tip.textContent = describe(row);
  const beside = (at, size, room) => `${Math.max(0, at + size + 32 > room ? at - size - 14 : at + 14)}px`;
  tip.style.left = "0"; // so that it is measured unsqueezed
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth);
}

function hoverable(made, row) {
  made.onpointermove = made.onpointerdown = (event) => showTip(event, row);
  made.onmouseleave = () => (tip.hidden = true);
  return made;
}
