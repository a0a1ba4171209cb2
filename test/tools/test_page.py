"""The report page, as a supervisor's browser shows it."""

import io
import re
import shutil
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path
from zoneinfo import ZoneInfo

import chromium
import numpy as np
import pytest
from pypdf import PdfReader
from report_logs import DAY, HOUR, ODD_NAME, PHOTO, RELEASED, Log

BOXES = "items => items.map(item => item.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    with chromium.launch() as launched:
        yield launched


@pytest.fixture(scope="module")
def phone(browser):
    return browser.new_page(locale="en-GB", timezone_id="Asia/Tokyo", offline=True)


@pytest.fixture
def show(lqdm, phone, tmp_path):
    """Makes the page of these folders, and opens it without them."""

    def make(*arguments, page=phone, width=390):
        status, said = lqdm("report", *arguments, "--out", "page.html")
        assert status == 0, said
        for folder in tmp_path.glob("*/"):
            shutil.rmtree(folder, ignore_errors=True)
        page.set_viewport_size({"width": width, "height": 740})
        page.goto((tmp_path / "page.html").as_uri())
        return page

    return make


def words(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def two_storeys():
    """15 open spills, of which nine lie 1 m apart."""
    log = Log()
    for i, minutes in enumerate([2, 9, 25, 47, 80, 130, 300, 400, 2 * DAY]):
        log.spill(minutes, (30 + i % 3, 24 + i // 3), class_name="dark")
    for i, minutes in enumerate([15, 33, 200, 600, 700, 25 * HOUR]):
        log.spill(minutes, (1 + 15 * i, 49), site="Mezzanine", class_name="clear")
    return log.write(photos=range(1, 16))


def test_each_spill_has_its_age_and_kind_under_its_storeys_name_and_the_oldest_comes_first(show):
    page = show(two_storeys())
    assert words(page, "h1") == ["15 open spills"]
    assert words(page, ".site h2") == ["Ground 9 open", "Mezzanine 6 open"]
    assert words(page, "#site-2 .age") == ["25 h", "11 h", "10 h", "3 h", "33 min", "15 min"]
    assert words(page, "#site-1 .age")[::8] == ["2 days", "2 min"]
    first, second, _ = words(page, "#oldest li")
    assert first.startswith("2 days Ground Dark liquid")
    assert second.startswith("25 h Mezzanine Clear liquid")
    assert page.locator("#oldest").bounding_box()["y"] < 200
    loaded = page.eval_on_selector_all(".card img", "all => all.map(image => image.naturalWidth)")
    assert len(loaded) == 15 and all(loaded)


@pytest.mark.parametrize("width", [320, 1280])
def test_every_pin_can_be_read_and_tapped_and_its_card_leads_back(show, width):
    page = show(two_storeys(), width=width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    pins = page.locator("#site-1 .map .pin")
    boxes = pins.evaluate_all(BOXES)
    frame = page.locator("#site-1 .map").evaluate_all(BOXES)[0]
    assert len(boxes) == 9 and all(min(box["width"], box["height"]) >= 24 for box in boxes)
    assert all(frame["left"] <= box["left"] and box["right"] <= frame["right"] for box in boxes)
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"]
    assert pins.evaluate_all("all => all.every(pin => pin.scrollWidth <= pin.clientWidth)")
    for pin in pins.all()[::5]:
        pin.click()  # which fails if anything covers it
        assert words(page, ".card:target .pin") == [pin.inner_text()]
        page.click(".card:target .back")
        assert words(page, ".map .pin:target") == [pin.inner_text()]
        assert 0 < pin.bounding_box()["y"] < 700


def test_a_spills_dot_lies_at_its_place_on_the_plan(show):
    log = Log()
    log.spill(5, (60, 10))
    page = show(log.write())
    plan, dot = page.locator(".map use, .map .dot").evaluate_all(BOXES)
    x = (dot["x"] + dot["width"] / 2 - plan["left"]) / plan["width"]
    y = (plan["bottom"] - dot["y"] - dot["height"] / 2) / plan["height"]
    np.testing.assert_allclose((80 * x, 50 * y), (60, 10), atol=0.2)


def test_no_storey_is_left_out_however_many_spills_another_has(show, monkeypatch):
    log = Log()
    for i in range(120):
        log.spill(1000 - 2 * i, (2 + 3 * (i % 25), 2 + 5 * (i // 25)))
    log.spill(1, (5, 5), site="Mezzanine")
    page = show(log.write())
    assert [page.locator(f"#site-{n} .card").count() for n in (1, 2)] == [120, 1]
    assert page.locator(".site .map .pin").count() == 121

    monkeypatch.setattr("lqdm_core.tools.report_page.page.MAX_CARDS", 25)
    page = show(log.write())
    assert [page.locator(f"#site-{n} .card").count() for n in (1, 2)] == [20, 1]
    assert words(page, ".site .warning")[0].startswith("100 more in Ground")


def test_the_headline_counts_spills_that_expired_unseen(show):
    log = Log()
    for i in range(3):
        log.spill(DAY * i + 60, (10 * i, 5), "expired", 12)
    assert words(show(log.write()), "h1") == ["3 spills may still be there"]
    log.spill(5, (40, 40))
    assert words(show(log.write()), "h1") == ["1 open spill, and 3 that may still be there"]


def test_a_stale_log_is_no_all_clear_but_a_quiet_one_is(show):
    log = Log()
    log.spill(6 * DAY + 30, (5, 5), "cleared", 10)
    assert words(show(log.write(heard=1)), "h1") == ["No open spills"]
    page = show(log.write(heard=None))
    assert words(page, "h1") == ["No news for 6 days"]
    assert words(page, ".warning")[0].startswith("amr-1 was last heard from on")
    page = show(log.write(heard=None), Log("amr-2", "b").write("other"))
    assert words(page, "h1") == ["No open spills"] and "amr-1" in words(page, ".warning")[0]
    assert words(show(Log().write(heard=None)), "h1") == ["No news from any robot"]


def test_the_figures_are_of_the_stated_period_and_open_spills_always_show(show):
    log = Log()
    for i in range(10):
        log.spill(HOUR + 600 * i, (4 * i, 5), "cleared", 6)
    for i in range(60):
        log.spill(8 * DAY + 600 * i, (70, 40), "cleared", 90)
    log.spill(40 * DAY, (50, 20))
    page = show(log.write())
    assert words(page, "#period h2")[0].startswith("The last 7 days")
    assert words(page, ".figures li")[0] == "Median 6 min"
    assert "60 earlier spills" in words(page, "#period")[0] and not words(page, "#places li")
    assert words(page, ".card .age") == ["40 days"]
    page = show(log.write(), "--days", 60)
    assert words(page, ".figures li")[0] == "Median 1 h 30 min"
    assert words(page, "#places li")[0].startswith("1 60 spills near x 70.0, y 40.0 m")


def test_a_night_unseen_and_a_splash_are_one_spill_each_and_no_recurring_place(show):
    log = Log()
    log.spill(13 * HOUR, (5, 15), "expired", 10)
    (number,) = words(show(log.write()), ".card .pin")
    again = log.spill(HOUR + 5, (5.3, 15.1))
    for i in range(5):
        log.spill(30 - i / 20, (40 + 0.9 * i, 25 + i % 2 / 2))
    page = show(log.write())
    assert words(page, ".card .pin")[0] == number
    assert words(page, ".card .age") == ["13 h", "30 min"]
    assert "1.25 m² in 5 patches" in words(page, ".card")[1]
    log.add("cleared", again, HOUR)
    page = show(log.write())
    assert words(page, ".figures li")[0] == "Median 12 h"
    assert words(page, "#places p") == ["No place had two spills."]


def test_the_figures_are_true_and_every_spill_is_accounted_for(show):
    log = Log()
    for i, minutes in enumerate([2, 3, 4, 5, 120]):
        log.spill(DAY, (5 * i, 5), "cleared", minutes, by_robot=i == 0, class_name="clear")
    for i in range(3):
        log.spill(2 * DAY, (5 * i, 15), "cleared", 200, by_hand=True)
    log.spill(2 * DAY, (5, 25), "dismissed", 1, by_hand=True)
    page = show(log.write())
    assert words(page, ".figures li") == ["Median 4 min", "90% within 2 h", "Longest 2 h"]
    assert "for 5 spills of 9" in words(page, "#times .note")[0]
    assert words(page, "#outcomes li") == [
        "4 cleaned up",
        "1 cleaned by the robot",
        "3 cleared by an operator",
        "1 dismissed by an operator",
    ]
    assert "Clear liquid, cleaned by the robot after 2 min" in words(page, "#ended")[0]


def test_times_are_the_readers_and_ages_go_on_after_the_page_is_made(show, browser):
    log = Log()
    log.spill(90, (5, 5))
    later = browser.new_page(locale="en-GB", timezone_id="Asia/Kathmandu")
    later.clock.set_fixed_time(log.now + timedelta(days=3))
    page = show(log.write(), page=later)
    seen = datetime.fromisoformat(log.time(90)).astimezone(ZoneInfo("Asia/Kathmandu"))
    assert words(page, ".card time")[0].endswith(f"{seen:%H:%M}")
    assert words(page, ".card .age") == ["3 days"]
    assert words(page, "h1") == ["1 open spill, as of 3 days ago"]


def test_a_mail_programs_preview_that_runs_no_script_shows_it_whole(show, browser):
    page = show(two_storeys(), page=browser.new_page(java_script_enabled=False))
    assert words(page, "h1") == ["15 open spills"] and words(page, "#site-2 .age")[0] == "25 h"
    assert words(page, ".card time")[0].endswith(datetime.now().astimezone().tzname())


def test_on_a4_each_storey_is_a_sheet_with_its_map_and_legible_pins(show):
    page = show(two_storeys(), width=1280)
    sheets = [each.extract_text() for each in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages]
    assert len(sheets) == 3 and "15 open spills" in sheets[0] and "7 days" in sheets[2]
    for sheet, site, name in zip(sheets, (1, 2), ("Ground", "Mezzanine"), strict=False):
        assert name in sheet and "10 m" in sheet
        for number in words(page, f"#site-{site} .map .pin"):
            assert len(re.findall(rf"{number}(?!\d)", sheet)) == 2  # its pin and its card
    page.emulate_media(media="print")
    colours = page.eval_on_selector_all(".pin", "all => all.map(p => getComputedStyle(p).color)")
    page.emulate_media(media="screen")
    assert set(colours) == {"rgb(0, 0, 0)"} and not page.locator("details").count()


def test_a_log_with_only_glass_gives_a_map_of_it(show):
    log = Log()
    for x in (10, 11, 60):
        log.spill(30 * DAY, (x, 48), layer="glass", class_name="stuff")
    page = show(log.write())
    assert words(page, "h1") == ["No open spills"] and len(words(page, "#glass .map .pin")) == 3
    assert page.locator("#glass .map use").bounding_box()["y"] < 400


def test_two_robots_make_one_page_on_which_a_spill_that_both_saw_is_one(show):
    first, second = Log("amr-1", "a"), Log("amr-2", "b")
    first.spill(60, (5, 5))
    (number,) = words(show(first.write("a")), ".card .pin")
    second.spill(50, (40, 5))
    second.spill(40, (5.3, 5.2), class_name="dark")
    page = show(second.write("b"), first.write("a"))
    both, own = words(page, ".card")
    assert f"{number} Dark liquid" in both and "amr-1, amr-2" in both and "amr-1" not in own
    assert len(set(words(page, ".card .pin"))) == 2


def test_names_stay_text_and_nothing_comes_from_outside_the_folder(show, tmp_path):
    shutil.copy(PHOTO, tmp_path / "private.jpg")
    log = Log(ODD_NAME, store='"><b>')
    log.spill(5, (5, 5), site=ODD_NAME, class_name=ODD_NAME, photo="../private.jpg")
    log.spill(90, (5, 5), "cleared", 5, site=ODD_NAME, class_name=ODD_NAME)
    log.spill(9, (9, 9), site="map-801ec8fa")
    page = show(log.write(plans=[ODD_NAME]), Log().write("other"))
    assert page.locator("script").count() == 1 and not page.locator("img").count()
    assert words(page, ".site h2") == ["Unnamed site (map-801ec8fa) 1 open", f"{ODD_NAME} 1 open"]
    assert words(page, ".card")[1].count(ODD_NAME) == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert not re.search(r'(src|href)="(?!data:|#)', Path("page.html").read_text())


def test_the_first_released_format_shows_its_photos_and_its_plan(show):
    page = show(RELEASED, "--days", 36500)
    assert page.locator("img").count() == 2 and page.locator("#glass use").count() == 1
