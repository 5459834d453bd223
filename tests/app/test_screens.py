"""Each screen's job, done in Chromium and checked against the command line or the estimators."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from playwright.sync_api import expect

from plainprop import load
from plainprop.cli.app import main

EXAMPLES = Path(__file__).parents[2] / "examples"
PROSE = """page => {
    const copy = page.cloneNode(true);
    copy.querySelectorAll(".command, .q-icon, .verbatim, style").forEach(part => part.remove());
    copy.querySelectorAll("*").forEach(part => part.append(" "));
    return copy.textContent;
}"""


def repeat(command):
    """Run a command that the page shows."""
    assert main(shlex.split(command)[1:]) == 0


def read_command(user, start):
    return user.page.locator(".command > div", has_text=f"plainprop {start}").first.inner_text()


def write_parabola(path, n_rows=300, names=("x", "noise", "y")):
    """y is highest, at 5, where x is 3."""
    x, other, error = np.random.default_rng(0).uniform(0, 1, (3, n_rows))
    y = 5 - (10 * x - 3) ** 2 / 10 + error / 50
    pl.DataFrame(dict(zip(names, (10 * x, other, y), strict=True))).write_csv(
        path, float_precision=3
    )
    return path


def test_the_command_that_is_shown_trains_the_same_model(visit):
    user = visit()
    user.press("Loans: yes or no")
    user.sees("1,000 rows")
    user.page.get_by_role("row").filter(has_text="purpose").get_by_role("checkbox").click()
    user.press("Next: train")
    user.page.get_by_role("radio", name="Small, with a formula").click()
    user.train()
    command = read_command(user, "train")
    assert "--ignore purpose" in command
    user.go_to("Use")
    rows = pl.read_csv(shutil.copy(EXAMPLES / "loans.csv", "."))
    downloaded = load(user.download("The model"))
    repeat(command)
    assert downloaded.preset == "compact"
    assert np.array_equal(downloaded.predict_proba(rows), load("loans-1.bpn").predict_proba(rows))


def test_the_reader_s_question_is_a_control(visit, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "two.xlsx") as book:
        for name, n_rows in (("first", 30), ("second", 41)):
            sheet = book.add_worksheet(name)
            for k, row in enumerate([("a", "b"), *((n % 7, n * n % 11) for n in range(n_rows))]):
                sheet.write_row(k, 0, row)
    user = visit()
    user.drop(tmp_path / "two.xlsx")
    user.sees("several sheets")
    user.choose("--sheet", "second")
    user.sees("41 rows")
    assert read_command(user, "inspect") == "plainprop inspect two.xlsx --sheet second"


def test_a_mistake_and_a_reload_lose_nothing(visit, tmp_path):
    user = visit(write_parabola(tmp_path / "curve.csv"))
    user.choose("The column to predict", "y")
    user.train()
    user.page.get_by_text("Other options").click()
    user.page.get_by_text("Shape", exact=True).click()
    user.type("--hidden", "many")
    user.press("Start training")
    user.sees("--hidden must be")
    user.page.reload()
    user.sees("--hidden must be")
    user.sees("curve-1.bpn")
    expect(user.page.get_by_role("textbox", name="--hidden").last).to_have_value("many")
    user.type("--hidden", "7")
    user.press("Start training")
    user.sees("curve-2.bpn")
    assert "--hidden 7" in user.read(".runs")

    user.go_to("Data")
    (tmp_path / "empty.csv").write_text("")
    user.drop(tmp_path / "empty.csv")
    assert str(user.server.temporary) not in user.read(".error")
    user.choose("Table", "curve.csv")
    user.press("Next: train")
    user.sees('Predict "y"')


def test_the_loss_curve_moves_and_stop_keeps_a_model(visit, tmp_path):
    user = visit(write_parabola(tmp_path / "curve.csv", 20_000))
    user.choose("The column to predict", "y")
    user.go_to("Train")
    user.page.get_by_text("Other options").click()
    user.page.get_by_text("Stopping", exact=True).click()
    user.type("--max-epochs", "100000")
    user.type("--patience", "100000")
    user.press("Start training")
    curve = user.page.locator(".losses polyline").first
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"), timeout=60_000)
    user.page.reload()
    user.press("Stop, and keep the best so far")
    user.sees("Interrupted")
    user.go_to("Use")
    assert load(user.download("The model")).predict([[3.0, 0.5]]) == pytest.approx(5, abs=1)


def test_the_threshold_counts_unseen_rows_and_decides_new_ones(visit):
    user = visit()
    user.press("Loans: yes or no")
    user.sees("1,000 rows")
    user.train()
    shutil.copy(EXAMPLES / "loans.csv", ".")
    repeat(read_command(user, "train") + " --predictions scored.csv")
    user.go_to("Understand")
    user.sees("Confusion matrix")
    user.go_to("Rules")
    user.sees("IF credit_score")

    user.page.locator(".threshold [tabindex='0']").focus()
    for _ in range(4):
        user.page.keyboard.press("PageUp")
    user.sees("from a probability of 0.90")
    flagged = pl.read_csv("scored.csv").filter(pl.col("probability_yes") >= 0.9)["approved"]
    user.sees(f"Finds: {(flagged == 'yes').sum()} of 469")
    user.sees(f"False alarms: {(flagged == 'no').sum()} of 531")

    user.go_to("Use")
    user.drop(EXAMPLES / "loans.csv", "the same input")
    rows = pl.read_csv(user.download("Download the predictions"))
    assert ((rows["probability_yes"] >= 0.9) == (rows["predicted_approved"] == "yes")).all()
    assert rows["probability_yes"].is_between(0.5, 0.9).any()


def test_the_prediction_follows_the_controls_and_the_best_setting_is_found(visit, tmp_path):
    user = visit(write_parabola(tmp_path / "curve.csv"))
    user.choose("The column to predict", "y")
    user.train()
    user.go_to("Use")
    user.download("The model")
    user.go_to("Try")
    prediction, caution = user.page.locator(".prediction"), user.page.get_by_text("is unlike the")
    before, other_curve = prediction.inner_text(), user.page.locator("polyline").nth(1)
    points = other_curve.get_attribute("points")
    user.type("x", "8")
    expect(prediction).not_to_have_text(before)
    expect(other_curve).not_to_have_attribute("points", points)
    expect(caution).to_be_hidden()
    user.download("Save the setting")
    repeat(read_command(user, "predict") + " -o out.csv")
    shown = map(
        float, re.findall(r"\d+\.\d+", prediction.inner_text() + " " + user.read(".detail"))
    )
    assert list(shown) == pytest.approx(pl.read_csv("out.csv").row(0)[2:5], rel=1e-3)
    user.type("x", "80")
    expect(caution).to_be_visible()

    box = user.page.get_by_role("spinbutton", name="x", exact=True)
    for limit, best in (("", r"^(2\.[6-9]|3\.[0-4]|3$)"), ("x >= 6", r"^6(\.0|$)")):
        user.type("Limits, one to a line", limit)
        user.press("Find them")
        expect(box).to_have_value(re.compile(best), timeout=60_000)
    assert read_command(user, "optimize").endswith("--goal max --where 'x >= 6'")


def test_a_saved_model_is_opened_explained_and_passed_on(visit, tmp_path):
    data = write_parabola(tmp_path / "curve.csv")
    repeat(f"plainprop train {data} --target y --preset compact -o saved.bpn")
    user = visit()
    user.go_to("Use")
    (tmp_path / "broken.bpn").write_text("no model")
    user.drop(tmp_path / "broken.bpn", ".bpn")
    user.sees("is not a plainprop model")
    user.drop(tmp_path / "saved.bpn", ".bpn")
    exported = {}
    exec(user.download("Python").read_text(), exported)
    assert exported["predict"]({"x": 3.0, "noise": 0.5}) == pytest.approx(5, abs=0.1)
    user.go_to("Understand")
    user.drop(data, "true answers")
    user.sees("Predicted against actual")
    user.go_to("Use")
    assert "Predicting" in user.download("Report").read_text("utf-8")
    assert {"fit-1.png", "figures.xlsx"} <= set(
        zipfile.ZipFile(user.download("Figures")).namelist()
    )


def test_a_series_is_forecast(visit):
    user = visit()
    user.press("Shop sales: a forecast")
    user.sees("The ticked columns")
    user.go_to("Forecast")
    user.press("Make the forecast")
    user.sees("Error by step ahead")
    assert zipfile.is_zipfile(user.download("Download the forecast"))
    forecast = load(user.download("Download the model")).predict()
    shutil.copy(EXAMPLES / "sales.csv", ".")
    repeat(read_command(user, "forecast"))
    assert forecast.equals(load("sales-forecast.bpn").predict())


def test_the_textbook_s_example_is_worked_by_keyboard(visit, capsys):
    user = visit()
    user.page.get_by_role("tab", name="Data").focus()
    for key in ("End", "Enter"):
        user.page.keyboard.press(key)
    user.page.get_by_role("button", name="Next", exact=True).focus()
    for line in ("I4 = 0.2 * 1 + 0.4 * 0 + (-0.5) * 1 + (-0.4) = -0.7", "O4 = 0.3318"):
        user.page.keyboard.press("Enter")
        user.sees(line)
    user.press("To the end")
    user.sees("b6 = 0.2181")  # the book has 0.218

    user.type("Weights", "1\n\n2 x")
    user.sees("is not a number")
    for label, text in (("Weights", "2"), ("Biases, a line for each layer", "1"), ("Inputs", "3")):
        user.type(label, text)
    user.sees("x1 = 3")
    user.press("Next")
    user.sees("I2 = 2 * 3 + 1 = 7")
    user.download("network.json")
    repeat(read_command(user, "trace") + " --json")
    assert "7.0" in json.dumps(json.loads(capsys.readouterr().out)["steps"])


def test_users_text_stays_text(visit, tmp_path):
    markup = "<img src=x onerror=alert(1)>{{7*7}}`${1}`</script>"
    data = write_parabola(tmp_path / "a&b #1%.csv", names=(markup, "noise", f"y{markup}"))
    frame = pl.read_csv(data)
    frame.with_columns(
        noise=pl.when(pl.col("noise") > 0.5).then(pl.lit(markup)).otherwise(pl.lit("b"))
    ).write_csv(data)
    user = visit()
    user.drop(data)
    user.choose("The column to predict", f"y{markup}")
    user.train()
    for screen in ("Data", "Try", "Understand", "Rules"):
        user.go_to(screen)
        user.page.reload()
        user.sees("<img src=x")
        assert user.page.locator("img").count() == 0
    user.go_to("Use")
    assert user.download("The model").name == "a&b #1%-1.bpn"


def test_a_chinese_browser_gets_no_english(visit, tmp_path):
    data = write_parabola(tmp_path / "试验.csv", names=("温度", "压力", "产率"))
    user = visit(data, locale="zh-CN")
    user.choose("预测目标", "产率")
    terms = {"plainprop", "English", "Excel", "Python", "MATLAB", "LaTeX", "ONNX", "Kamber"}
    terms |= {"RMSE", "MAPE", "Sigmoid", "sigmoid", "none", "point", "comma", "space"}  # as typed

    def check(awaited):
        user.sees(awaited)
        text = user.page.locator("#app").evaluate(PROSE)
        assert set(re.findall(r"(?<![-\w.])[A-Za-z]{4,}(?![-\w.])", text, re.ASCII)) <= terms

    check("勾选的列")
    user.go_to("训练")
    user.press("开始训练")
    check("下一步：解读模型")
    for screen, awaited in (
        ("解读", "残差"),
        ("试算", "参数寻优"),
        ("应用", "预测新样本"),
        ("时序预测", "开始预测"),
        ("算法演示", "净输入"),
    ):
        user.go_to(screen)
        check(awaited)
    user.page.get_by_role("link", name="English").click()
    user.sees("One step of back-propagation")


def test_two_tabs_each_predict_for_their_own_controls(visit, tmp_path):
    user = visit(write_parabola(tmp_path / "curve.csv"))
    user.choose("The column to predict", "y")
    user.train()
    user.go_to("Try")
    user.type("x", "3")
    expect(user.page.locator(".prediction")).to_have_text(re.compile(r"^(5\.0|4\.9)"))
    other = user.page.context.new_page()
    other.goto(user.page.url)
    other.wait_for_function("window.did_handshake")
    other.get_by_role("spinbutton", name="x", exact=True).fill("9")
    expect(other.locator(".prediction")).to_have_text(re.compile(r"^1\."))
    other.get_by_role("tab", name="Use").click()
    user.type("noise", "0.1")
    assert pl.read_csv(user.download("Save the setting")).row(0) == (3, 0.1)
    user.go_to("Use")
    user.sees("Predict for new rows")


@pytest.mark.parametrize(
    ("text", "targets", "shown"),
    [
        ("a,y\n" + "".join(f"{k * 5 % 8},{k * 5 % 8 * 2.5}\n" for k in range(8)), "y", r"^7\.5"),
        ("a,p,q,r\n" + "1,1,0,0\n2,0,1,0\n3,0,0,1\n" * 20, "pqr", "^q$"),
    ],
    ids=["too few rows for an interval", "one-hot targets"],
)
def test_an_unusual_model_can_be_tried_and_used(visit, tmp_path, text, targets, shown):
    (data := tmp_path / "few.csv").write_text(text)
    user = visit(data)
    for target in targets:
        user.choose("The column to predict", target)
        expect(user.page.get_by_role("listbox")).to_be_hidden()
    user.train()
    user.go_to("Try")
    expect(user.page.locator(".prediction")).to_have_text(re.compile(shown))
    user.go_to("Use")
    user.drop(data, "the same input")
    user.sees("Download the predictions")
