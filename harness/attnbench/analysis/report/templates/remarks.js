// What was left out and what is in doubt, each with its backends and its cases.
const MOST_REMARKS = 200;
const EXPECTED = ["unsupported", "unavailable"];
const placeColumns = settingColumns.filter((name) => name !== "timer"); // a row that failed has no timer
const placeOf = (row) => placeColumns.map((name) => row[name]);

function casesOf(rows) {
  const cases = distinct(rows.map((row) => row.difference || row.case));
  if (cases.length < 2) return cases;
  return element("details", "", element("summary", "", countOf(cases.length, "case")), thinned(cases, 100).map((text) => element("div", "", text)));
}

// Each remark is its rows, which share a backend and a setting, and a cell for each heading.
function showRemarks(id, none, ownHeadings, remarks) {
  const headings = ["backend", ...placeColumns.map((name) => SETTING[name]), ...ownHeadings, "cases"];
  const lines = remarks.slice(0, MOST_REMARKS).map(([rows, ...own]) => {
    const names = distinct(rows.map((row) => row.label)).map((label) => element("div", "", markOf(rows[0].backend), label));
    const setting = placeOf(rows[0]).map((text) => element("td", "prose", text));
    const cells = [element("td", "prose", names), ...setting, ...own, element("td", "prose muted", casesOf(rows))];
    cells.forEach((cell, at) => at && (cell.dataset.heading = headings[at]));
    return element("tr", "", cells);
  });
  const head = element("tr", "", headings.map((text) => element("th", "", text)));
  const cap = `Only the first ${MOST_REMARKS} of ${whole(remarks.length)} are listed. The table has every row.`;
  const table = element("table", "stacks", element("thead", "", head), element("tbody", "", lines));
  const parts = remarks.length ? [table, remarks.length > MOST_REMARKS && element("p", "cap", cap)] : element("p", "muted", none);
  byId(id).querySelector(".scroll").replaceChildren(element("div", "", parts));
}

function showLeftOut(rows) {
  const standing = rows.filter((row) => !row.status.endsWith("(superseded)"));
  const weight = ([{ status }]) => (status === "wrong" ? 0 : EXPECTED.includes(status) ? 2 : 1);
  const failed = grouped(standing.filter((row) => !row.time_ms), (row) => JSON.stringify([row.backend, placeOf(row), row.status, row.reason]));
  showRemarks("left-out", "None.", ["status", "why"], failed.sort((a, b) => weight(a) - weight(b)).map((own) => [
    own,
    element("td", own[0].status === "wrong" ? "wrong" : "", own[0].status),
    element("td", "prose", own[0].reason),
  ]));

  const warned = standing.filter((row) => row.time_ms).flatMap((row) => rankWarningsOf(row).map((text) => ({ row, text })));
  showRemarks("warnings", "None that affect a rank.", ["warning"], grouped(warned, ({ row, text }) => JSON.stringify([row.backend, placeOf(row), text])).map((own) => [
    own.map(({ row }) => row),
    element("td", "prose", own[0].text),
  ]));

  const wrong = standing.filter((row) => row.status === "wrong");
  const link = Object.assign(element("a", "", "See why"), { href: "#left-out" });
  const names = distinct(wrong.map((row) => row.backend + (varies("device") ? ` on ${row.device}` : "")));
  byId("wrong").hidden = !wrong.length;
  byId("wrong").replaceChildren(`Wrong, and so not ranked: ${countOf(wrong.length, "row")} of ${few(names)}. `, link);
}
