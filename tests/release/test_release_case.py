"""A plugin is told the same about its case and its mask."""

import json

from released import frozen, within


def test_every_attribute_and_helper_answers_as_it_did(project):
    rows = project.compare("scenarios/probe.toml", code=1)
    assert {row["status"] for row in rows} == {"unsupported"}, [row["reason"] for row in rows]
    seen = {path.stem: json.loads(path.read_text()) for path in (project / "plugins/seen").iterdir()}
    # Where `same_as` was false although the flag gives the same mask, no answer is frozen: it may become true.
    told = frozen("probe")
    assert seen.keys() == told.keys()
    for case_id, then in told.items():
        assert within(seen[case_id], then) == then
