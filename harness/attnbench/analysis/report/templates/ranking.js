// The rules of analysis/ranking.py and analysis/answer/contests.py, for the rows that the controls leave.
const ties = (faster, slower) =>
  slower.time_low_ms <= faster.time_high_ms || slower.time_ms <= faster.time_ms * (1 + data.rules.noise);

const doesTheSameWork = (faster, slower) =>
  slower.time_ms <= data.rules.sameKernel * faster.time_ms &&
  slower.kernel != null &&
  slower.kernel === faster.kernel &&
  slower.around_ms - faster.around_ms <= data.rules.noise * faster.time_ms;

// Takes the exact rows of one contest, fastest first.
function raceOf(exact) {
  const best = grouped(exact, (row) => row.backend).map(([row]) => row);
  const teams = [];
  for (const row of best.length > 1 ? best : exact) {
    const team = best.length > 1 && teams.find(([first]) => doesTheSameWork(first, row));
    if (team) team.push(row);
    else teams.push([row]);
  }
  const firstBehind = teams.findIndex(([row]) => !ties(exact[0], row));
  const winning = firstBehind < 0 ? teams : teams.slice(0, firstBehind);
  return { winning, winners: winning.flat(), rival: teams[firstBehind]?.[0] };
}

// The rows of one contest come fastest first.
function judged(rows) {
  const exact = rows.filter((row) => row.exact);
  let leader = 0;
  exact.forEach((row, at) => {
    if (!ties(exact[leader], row)) leader = at;
    [row.rank, row.versus] = [leader + 1, row.time_ms / exact[0].time_ms];
  });
  for (const alike of grouped(exact, (row) => row.rank)) for (const row of alike) row.tied = alike.length > 1;
  return { rows, exact, ...raceOf(exact) };
}

const contestsOf = (rows) => grouped(rows.filter((row) => row.contest != null), (row) => row.contest).map(judged);
