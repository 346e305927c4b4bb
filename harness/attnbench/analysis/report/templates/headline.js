// The sentences of analysis/answer/headline.py, for the rows that the controls leave.
function headline(contests, isFiltered) {
  const hasRivals = distinct(contests.flatMap(({ exact }) => exact.map((row) => row.backend))).length > 1;
  const nameOf = (row) => (hasRivals ? row.backend : row.label);
  const betweenBackends = contests.filter(({ exact }) => distinct(exact.map(nameOf)).length > 1);
  const races = betweenBackends.length ? betweenBackends : contests.filter(({ exact }) => exact.length > 1);
  const winnersOf = (some) => some.flatMap(({ winners }) => winners.map(nameOf));
  const start = isFiltered ? "Of the selected rows, " : "";
  if (!races.length) {
    const text = withoutARace(contests, distinct(winnersOf(contests)));
    return isFiltered ? start + text : text[0].toUpperCase() + text.slice(1);
  }

  const wins = grouped(winnersOf(races), (name) => name);
  const most = wins.reduce((count, names) => Math.max(count, names.length), 0);
  const leaders = wins.filter((names) => names.length === most).map(([name]) => name).sort();
  const won = races.filter(({ winners }) => winners.some((row) => leaders.includes(nameOf(row))));
  const unopposed = contests.filter(({ exact }) => exact.length).length - races.length;
  let text = `${leaders.length === 2 ? leaders.join(" and ") : few(leaders)} ${leaders.length > 1 ? "are" : "is"} fastest`;
  if (won.some(({ winning }) => winning.length > 1)) text += " or tied";
  if (contests.length > 1) text += ` in ${whole(most)} of ${countOf(contests.length, "case")}${won.length > most ? " each" : ""}`;
  if (unopposed) text += `; in ${countOf(unopposed, "case")} a backend has no rival`;
  const unsure = contests.filter(({ exact, winners }) => winners.some((row) => row.time_ms > data.rules.widestTie * exact[0].time_ms)).length;
  if (unsure) text += `; in ${countOf(unsure, "case")} the noise is too high to tell who leads`;
  return start + text;
}

function withoutARace(contests, names) {
  if (names.length !== 1) return names.length ? "no case has two exact results to compare" : "no backend gave an exact result";
  const rows = contests.flatMap((contest) => contest.rows);
  const count = contests.filter(({ exact }) => exact.length).length;
  const others = distinct(rows.filter((row) => row.status === "wrong" && row.label !== names[0]).map((row) => row.label)).sort();
  let text = `only ${names[0]} was measured`;
  if (rows.some((row) => row.exact === false)) text += " with an exact result";
  if (count < contests.length) text += `, in ${whole(count)} of ${countOf(contests.length, "case")}`;
  if (others.length) text += `; ${few(others)} gave a wrong result`;
  return text;
}

function bestOfFrameworks(contests) {
  const results = contests.flatMap(({ exact, winners }) => {
    const byFramework = grouped(exact.filter((row) => row.framework), (row) => row.framework);
    return (byFramework.length > 1 ? byFramework : []).map((rows) => ({
      framework: rows[0].framework,
      winners: distinct(raceOf(rows).winners.map((row) => row.backend)),
      ratio: rows[0].time_ms / exact[0].time_ms,
      leaders: distinct(winners.map((row) => row.framework)),
    }));
  });
  return distinct(results.map(({ framework }) => framework)).sort().map((framework) => {
    const own = results.filter((result) => result.framework === framework);
    const wins = grouped(own.flatMap(({ winners }) => winners).sort(), (name) => name).sort((a, b) => b.length - a.length);
    const names = wins.map((won) => (won.length === own.length ? won[0] : `${won[0]} (${countOf(won.length, "case")})`));
    const ratios = own.map(({ ratio }) => ratio).sort((a, b) => a - b);
    const span = distinct([ratios[0], ratios.at(-1)].map(times)).join(" to ");
    const scope = own.length < contests.length ? `, in the ${countOf(own.length, "case")} that it shares with another framework` : "";
    let standing = `takes ${span} the fastest time`;
    if (own.every(({ leaders }) => leaders.includes(framework))) {
      standing = own.every(({ leaders }) => leaders.length === 1) ? "is the fastest framework" : "is fastest or tied";
    }
    return `Best of ${framework}${scope}: ${few(names, 3)}. ${framework} ${standing}.`;
  });
}
