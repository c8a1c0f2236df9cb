"""The console in a real browser, on the tasks of `onceward demo --serve`."""

import json
import os
import re
import shutil
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from conftest import ONCEWARD, Scene, free_port, wait_until
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Demo:
    def __init__(self, scene: Scene, browser: Browser) -> None:
        port = free_port()
        self.url, self.browser, self.errors = f"http://127.0.0.1:{port}/", browser, list[str]()
        tokens = "first=first-token,second=second-token"
        scene.start([ONCEWARD, "demo", "--serve", "--listen", str(port)], port, ONCEWARD_OPERATORS=tokens)

    def open(self, who: str = "first", place: str = "", **options: Any) -> Page:  # noqa: ANN401
        page = self.browser.new_context(**options).new_page()
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(self.url) or self.errors.append(sent.url))
        page.goto(f"{self.url}#token={who}-token")
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        page.goto(f"{self.url}#/{place}")
        return page

    def text(self, path: str, body: object = None) -> str:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            f"{self.url}v1/{path}", data, {"Authorization": "Bearer first-token"}
        )
        return urllib.request.urlopen(request).read().decode()

    def report(self, task: str) -> Any:  # noqa: ANN401
        return json.loads(self.text(f"tasks/{task}?wait=30s"))


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def demo(scene: Scene, browser: Browser) -> Iterator[Demo]:
    demo = Demo(scene, browser)
    yield demo
    for context in browser.contexts:
        context.close()
    assert demo.errors == []


def card(page: Page, task: str) -> Locator:
    return page.get_by_role("article", name=f"Case in {task}")


def press(within: Page | Locator, label: str) -> None:
    within.get_by_role("button", name=label, exact=True).click()


def test_approving_with_edits_settling_a_payment_and_racing_another_operator(demo: Demo) -> None:
    page, late = demo.open(), demo.open("second")
    assert "token" not in page.url
    refund = card(page, "refund-43")
    press(refund, "Edit the arguments")
    refund.get_by_label("The arguments to use instead").fill("{")
    press(refund, "Approve")
    expect(refund).to_contain_text("must be JSON")
    refund.get_by_label("The arguments to use instead").fill('{"order": 9007199254740993, "amount": 60}')
    refund.get_by_role("button", name="Approve").press("Enter")
    expect(refund).to_contain_text("You answered")
    assert demo.report("refund-43")["done"][1]["args"] == {"order": 9007199254740993, "amount": 60}
    expect(card(late, "refund-43")).to_contain_text("Already closed: first answered `approve`")

    unknown = card(page, "refund-41")
    expect(unknown).to_contain_text(re.compile("done.*open_refund.*unknown.*pay_out.*not run.*tell_customer"))
    press(unknown, "Retry")
    expect(page.get_by_role("dialog")).to_contain_text("it happens twice")
    press(page, "Go back")
    press(unknown, "Applied")
    expect(unknown).to_contain_text("needs the output")
    unknown.get_by_label("Its output").fill('{"id": "bank-7"}')
    press(unknown, "Applied")
    expect(unknown).to_contain_text("You answered")
    report = demo.report("refund-41")
    assert (report["state"], report["done"][1]["attempts"]) == ("completed", 1)

    # With no live updates, the second operator learns of the first only by answering.
    late.route("**/v1/events*", lambda route: route.abort())
    late.reload()
    expect(card(late, "trip-lisbon")).to_be_visible()
    press(card(page, "trip-lisbon"), "Approve")
    expect(card(page, "trip-lisbon")).to_contain_text("You answered")
    press(card(late, "trip-lisbon"), "Deny")
    expect(card(late, "trip-lisbon")).to_contain_text("Already closed: first answered `approve`")
    assert demo.report("trip-lisbon")["state"] == "completed"


def test_scrubbing_a_replay_and_cancelling_what_is_on_screen(demo: Demo) -> None:
    page = demo.open(place="tasks/refund-42")
    payment, slider = page.locator(".diagram .node", has_text="pay_out"), page.get_by_role("slider")
    expect(payment).to_have_text("pay_outdone")
    moments = json.loads(demo.text("tasks/refund-42/story"))["moments"]
    slider.fill(str(next(moment["seq"] for moment in moments if "check is asked" in moment["text"])))
    expect(payment).to_have_text("pay_outunknown")
    expect(page.locator(".why")).to_contain_text(re.compile("rule 6.*in doubt"))
    expect(page.locator(".grants")).to_contain_text("0 of 1 left")
    slider.press("Home")
    slider.press("ArrowRight")
    expect(payment).to_have_text("pay_outnot run")
    expect(page.locator(".grants")).to_contain_text("1 of 1 left")

    page.goto(f"{demo.url}#/tasks/article-otters")
    expect(page.locator(".subflow")).to_have_text("auto_rewritedraftdone")

    page.goto(f"{demo.url}#/tasks/trip-lisbon")
    expect(page.locator(".diagram")).to_contain_text("book_hotel")
    slider.fill("4")
    press(page, "Cancel")
    press(page, "Cancel the task")
    expect(card(page, "trip-lisbon").last).to_contain_text("without having seen book_hotel")
    assert demo.report("trip-lisbon")["undone"] == []


def test_lists_are_live_text_stays_text_and_an_export_can_be_browsed(demo: Demo, scene: Scene) -> None:
    page = demo.open(place="tasks", viewport={"width": 390, "height": 800})
    page.get_by_label("State").select_option("waiting")
    expect(page.locator("tbody tr")).to_have_count(3)
    markup = "<img src=x onerror=alert(1)>"
    demo.text(
        "tasks", {"flow": "trip", "id": markup + "/?", "input": {"city": markup + "\u202e", "nights": 1}}
    )
    page.get_by_role("link", name=markup).click()
    expect(page.locator("pre", has_text="city").first).to_contain_text(markup + "\\u202e")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    log = demo.text("tasks/trip-atlantis/log")
    page.get_by_role("link", name="Open a log").click()
    for name, text, expected in [("cut", log[:-200], "cut short"), ("whole", log, "book_trainundone")]:
        (scene.folder / name).write_text(text, encoding="utf-16")
        page.locator("input[type=file]").set_input_files(scene.folder / name)
        expect(page.locator("main")).to_contain_text(expected)


VIEWPORTS = [{"width": 1200, "height": 900}, {"width": 390, "height": 800}]
GET_CONTROL_POSITIONS = """selector => [...document.querySelectorAll(selector)].map(control => {
    const { x, y } = control.getBoundingClientRect();
    return [control.textContent, Math.round(x), Math.round(y + scrollY)];
})"""


def get_control_positions(page: Page, selector: str = "article :is(button, input, summary)") -> list[object]:
    return page.evaluate(GET_CONTROL_POSITIONS, selector)


def hover_center(control: Locator) -> tuple[float, float]:
    control.hover()
    box = control.bounding_box()
    assert box
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def list_decided_tasks(demo: Demo) -> list[str]:
    """Has one entry for each decision by the operator `first`."""
    tasks = [line["task"] for line in json.loads(demo.text("tasks"))["tasks"]]
    logs = {task: map(json.loads, demo.text(f"tasks/{task}/log").splitlines()) for task in tasks}
    return [task for task in tasks for event in logs[task] if event.get("verdict", {}).get("by") == "first"]


def start_flow(demo: Demo, task: str, steps: list[object]) -> None:
    flow = {"name": "test", "actions": {"pay": {"command": ["cat"]}}, "steps": steps}
    demo.text("tasks?wait=30s", {"id": task, "definition": json.dumps(flow)})


@pytest.mark.parametrize("viewport", VIEWPORTS)
def test_no_control_moves_in_the_inbox(demo: Demo, viewport: dict[str, int]) -> None:
    start_flow(demo, "parallel", [{"parallel": [[{"do": "pay"}], [{"wait_for": "go"}, {"do": "pay"}]]}])
    page, other_page = demo.open(viewport=viewport), demo.open("second")
    expect(page.locator("article")).to_have_count(5)
    expected = get_control_positions(page)

    def assert_no_control_moved() -> None:
        assert get_control_positions(page)[: len(expected)] == expected

    refund = card(page, "refund-43")
    press(refund, "Edit the arguments")
    assert_no_control_moved()
    refund.get_by_label("The arguments to use instead").fill("{\n" * 40)
    press(refund, "Approve")
    expect(refund).to_contain_text("must be JSON")
    assert_no_control_moved()
    press(refund, "Deny")
    expect(refund).to_contain_text("You answered")
    assert_no_control_moved()
    press(card(other_page, "trip-lisbon"), "Approve")
    expect(card(page, "trip-lisbon")).to_contain_text("Already closed")
    assert_no_control_moved()
    demo.text("tasks/parallel/signal", {"name": "go"})
    expect(card(page, "parallel")).to_have_count(2)
    assert_no_control_moved()
    demo.text("brake", {})
    expect(page.locator("#banner")).to_contain_text("The brake is on", timeout=15_000)
    assert_no_control_moved()


@pytest.mark.parametrize("viewport", VIEWPORTS)
def test_no_control_moves_under_the_pointer_on_the_task_page(demo: Demo, viewport: dict[str, int]) -> None:
    page = demo.open(place="tasks/trip-lisbon", viewport=viewport)
    expect(card(page, "trip-lisbon")).to_be_visible()
    selector = ".controls button, article button"
    expected = get_control_positions(page, selector)
    earlier_button = page.get_by_role("button", name="Earlier")
    position = hover_center(earlier_button)
    demo.text("tasks/trip-lisbon/stop", {})
    expect(card(page, "trip-lisbon")).to_have_count(2)
    expect(card(page, "trip-lisbon").last.get_by_role("button", name="Rollback")).to_be_enabled()
    assert "Earlier" in page.evaluate("([x, y]) => document.elementFromPoint(x, y).outerHTML", position)[:80]
    assert get_control_positions(page, selector)[: len(expected)] == expected
    expected = get_control_positions(page, selector)
    press(card(page, "trip-lisbon").last, "Abandon")
    press(page.get_by_role("dialog"), "Abandon")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    assert get_control_positions(page, selector) == expected


@pytest.mark.parametrize("place", ["", "tasks/twice"])
def test_second_click_decides_neither_a_neighbour_nor_a_follow_up_case(demo: Demo, place: str) -> None:
    start_flow(demo, "twice", [{"do": "pay"}, {"do": "pay"}])
    start_flow(demo, "neighbour", [{"do": "pay"}])
    page = demo.open(place=place)
    page.mouse.click(*(position := hover_center(card(page, "twice").get_by_role("button", name="Approve"))))
    follow_up_button = card(page, "twice").nth(1).get_by_role("button", name="Approve")
    expect(follow_up_button).to_be_enabled()
    page.mouse.click(*position)
    # The second click of a double-click is ignored on whichever button it lands.
    hover_center(follow_up_button)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(follow_up_button).to_be_enabled()
    assert list_decided_tasks(demo) == ["twice"]


def test_double_click_decides_once_and_confirms_no_dialog(demo: Demo) -> None:
    page = demo.open()
    card(page, "refund-41").get_by_role("button", name="Not applied").dblclick(delay=150)
    expect(card(page, "refund-41").first).to_contain_text("You answered")
    demo.text("tasks/trip-lisbon/stop", {})
    card(page, "trip-lisbon").get_by_role("button", name="Abandon").dblclick(delay=150)
    press(page, "Go back")
    assert list_decided_tasks(demo) == ["refund-41"]


def test_card_that_arrives_under_the_pointer_is_disabled_at_first(demo: Demo) -> None:
    page = demo.open()
    expect(page.locator("article")).to_have_count(4)
    page.evaluate("""() => {
        const cards = document.querySelector(".cards");
        const clickNewCard = () => cards.lastChild.querySelector(".primary").click();
        new MutationObserver(clickNewCard).observe(cards, { childList: true });
    }""")
    start_flow(demo, "new", [{"do": "pay"}])
    expect(card(page, "new").get_by_role("button", name="Approve")).to_be_enabled()
    assert list_decided_tasks(demo) == []


def test_invalid_edits_are_refused_and_numbers_keep_their_digits(demo: Demo) -> None:
    numbers = ["25000000000000000001", "0.1000000000000000000001", "3.10", "1E+2", "-0"]
    flow = {"name": "tools", "open": True, "actions": {"send": {}}}
    demo.text("tasks", {"id": "exact", "definition": json.dumps(flow)})
    proposal = (
        f'{{"id": "c", "action": "send", "args": {{"amount": 5, "ids": [{", ".join(numbers)}]}}}}'.encode()
    )
    demo.text("tasks/exact/calls", proposal)
    case = card(demo.open(), "exact")
    expect(case.locator("pre").first).to_contain_text(", ".join(numbers))
    press(case, "Edit the arguments")
    editor = case.get_by_label("The arguments to use instead")
    original_text = editor.input_value()
    for text, expected in [(" null ", "must not be null"), ("", "must be JSON"), ('1,"a":2', "must be JSON")]:
        editor.fill(text)
        press(case, "Approve")
        expect(case.get_by_role("status")).to_contain_text(expected)
    editor.fill(original_text.replace('"amount": 5', '"amount": 4'))
    press(case, "Approve")
    expect(case).to_contain_text("You answered")
    call = json.loads(demo.text("tasks/exact/calls", proposal), parse_int=str, parse_float=str)
    assert call["args"] == {"amount": "4", "ids": numbers}


@pytest.mark.skipif("SCREENSHOTS" not in os.environ, reason="SCREENSHOTS names a folder to take them into")
def test_screenshots_show_each_page(demo: Demo) -> None:
    desk, phone = {"width": 1200, "height": 900}, {"width": 390, "height": 1300}
    scrub: Callable[[Page], None] = lambda page: page.get_by_role("slider").fill("10")  # noqa: E731
    for name, place, scheme, size, act in [
        ("inbox", "", "light", desk, None),
        ("task", "tasks/refund-42", "light", desk, scrub),
        ("article", "tasks/article-otters", "dark", desk, None),
        ("tasks", "tasks", "dark", desk, None),
        ("phone", "", "dark", phone, None),
    ]:
        page = demo.open(place=place, color_scheme=scheme, viewport=size)
        wait_until(page.locator("article, .node, tbody tr").count)
        if act:
            act(page)
        page.screenshot(path=f"{os.environ['SCREENSHOTS']}/{name}.png")
