// For each sweep, a headline and a map of the winners.
const MOST_KINDS = 24;
const MOST_STEPS = 12;

function doubts({ exact, winners }) {
  const warned = winners.flatMap((row) => rankWarningsOf(row).map((text) => [text.split(":")[0], row.label]));
  const notes = grouped(warned, ([name]) => name).map((own) =>
    own.length < winners.length ? `${own[0][0]} (${own.map(([, label]) => label).join(", ")})` : own[0][0],
  );
  const [quickest] = exact.filter((row) => row.queued_ms).sort((a, b) => a.queued_ms - b.queued_ms);
  if (quickest && quickest.timer !== "host" && winners.every((row) => quickest.queued_ms * data.rules.loop < row.queued_ms)) {
    notes.push(`${quickest.label} is faster in a loop`);
  }
  return notes;
}

function cellOf(contest) {
  const { rows, exact, winning, rival } = contest;
  const byLabel = (a, b) => a.label.localeCompare(b.label); // so that a close race looks the same in every cell
  const teams = winning.slice(0, 4).map((team) => [...team].sort(byLabel)).sort(([a], [b]) => byLabel(a, b));
  const names = teams.flatMap((team, at) =>
    team.flatMap((row, place) => [place ? " = " : at > 0 && ", ", hoverable(element("span", "name", !place && markOf(row.backend), row.label), row)]),
  );
  const lead = rival && hoverable(element("span", "", `${times(rival.time_ms / exact[0].time_ms)} over ${rival.label}`), rival);
  const tie = winning.length > 1 && (winning.length > 4 ? `tie of ${winning.length}` : "tie");
  const lossy = rows.find((row) => row.exact === false);
  const wrong = rows.filter((row) => row.status === "wrong").map((row) => row.label);
  const notes = doubts(contest);
  const cell = element(
    "div",
    "cell",
    element("span", "step muted", rows[0].step_title),
    element("div", exact.length ? "winner" : "wrong", exact.length ? names : "no exact result"),
    exact.length > 0 && element("div", "lead muted", `${figure(exact[0].time_ms)} ms`, tie && `, ${tie}`, lead && [", ", lead]),
    lossy && hoverable(element("div", "lossy", `approximate: ${lossy.label}, ${figure(lossy.time_ms)} ms, error ${lossy.mean_error?.toPrecision(2)}`), lossy),
    notes.length > 0 && element("div", "warning", `! ${few(notes)}`),
    wrong.length > 0 && element("div", "wrong small", `wrong: ${few(wrong, 2)}`),
  );
  if (exact.length) cell.style.setProperty("--colour", looks.get(teams[0][0].backend).colour);
  return hoverable(cell, rows[0]);
}

function againstOtherGpu(rows) {
  const paired = rows.filter((row) => row.speedup);
  if (!paired.length) return null;
  const ratios = paired.map((row) => row.speedup).sort((a, b) => a - b);
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const how = `the geometric mean of ${countOf(ratios.length, "pair")} of rows, from ${times(ratios[0])} to ${times(ratios.at(-1))}`;
  return element("h2", "gpus", `${paired[0].device} is ${times(mean)} as fast as ${paired[0].base_device}`, element("span", "muted small", ` ${how}`));
}

// The remarks are written for all rows, so they go once the controls narrow them.
function answerOf(contests, isFiltered, isWhole) {
  const sweep = data.sweeps[contests[0].rows[0].sweep];
  const kinds = thinned(grouped(contests, ({ rows }) => rows[0].kind), MOST_KINDS).map((own) => thinned(own, MOST_STEPS));
  const phrases = (title) => title.replaceAll("\n", " ").split(/(?<=,) /).filter(Boolean).flatMap((text, at) => [at > 0 && " ", element("span", "phrase", text)]);
  const line = (own) => [element("div", "title", phrases(own[0].rows[0].kind)), element("div", "cells", own.map(cellOf))];
  const lines = element("div", "kinds", kinds.flatMap(line));
  const shown = kinds.flat().length;
  const cap = `Only ${whole(shown)} of ${whole(contests.length)} cases are shown, evenly spread. The controls choose others.`;
  const about = element("p", "muted small", [sweep.title, sweep.fixed, kinds.some((own) => own.length > 1) && sweep.along].filter(Boolean).join("; "));
  const frameworks = element("div", "frameworks", [...bestOfFrameworks(contests), ...(isWhole ? sweep.remarks : [])].map((text) => element("div", "", text)));
  const heading = element("h2", "", varies("device") && `${contests[0].rows[0].device}: `, headline(contests, isFiltered));
  return element("article", "answer", heading, about, lines, shown < contests.length && element("p", "cap", cap), frameworks);
}

function showAnswer(rows) {
  const isFiltered = data.filtered || rows.length < records.length;
  const sweeps = grouped(contestsOf(rows), (contest) => contest.rows[0].sweep);
  const gpus = sweeps.map((own) => againstOtherGpu(own.flatMap(({ exact }) => exact)));
  const answers = sweeps.map((own) => answerOf(own, isFiltered, rows.length === records.length));
  const answered = new Set(sweeps.map(([contest]) => contest.rows[0].scenario));
  const untimed = distinct(rows.map((row) => row.scenario)).filter((name) => !answered.has(name));
  const nothing = untimed.map((name) => element("h2", "", `${isFiltered ? "Of the selected rows, no" : "No"} backend gave a right, timed result${name ? ` in ${name}` : ""}`));
  const empty = !rows.length && element("h2", "", records.length ? "No row matches these controls" : "There are no rows");
  byId("answer").replaceChildren(element("div", "", gpus, answers, nothing, empty));
}
