import re
from pathlib import Path

import pytest


def test_the_report_on_the_training_file_shows_the_stored_score(cli, make_csv):
    make_csv()
    r2 = cli("train data.csv --target y QUICK -o m.bpn --json").json["scores"]["r2"]
    written = cli("report m.bpn data.csv -o r.html --json").json
    assert written == {"task": "regression", "rows": 120, "file": "r.html"}
    page = Path("r.html").read_text("utf-8")
    assert "5-fold cross-validation at training time" in page
    assert f"<td>{r2:.3f}</td>" in page
    assert "plainprop train data.csv --target y" in re.sub("</?span>", "", page)


@pytest.mark.parametrize(
    ("name", "words"), [("data.csv", "would replace"), ("r.pdf", "must end in")]
)
def test_a_bad_output_is_refused(cli, name, words):
    outcome = cli(f"report m.bpn data.csv -o {name}")
    assert (outcome.code, words in outcome.err) == (2, True)
