"""The server's page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import sbnmt_jax
from sbnmt_jax.serving.service import Service
from sbnmt_jax.storage.opening import open_model
from tests.served import serving, wait_until

pytestmark = pytest.mark.browser

KEY = "open sesame"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def model(run):
    return sbnmt_jax.load(run)


@pytest.fixture(scope="module")
def client(run):
    with serving(Service([open_model(run)], places=8), key=KEY) as client:
        wait_until(lambda: client.ask("/health").status == 200)
        yield client


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.fail("chromium is not on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, client):
    """As wide as a small phone. No script may fail, and nothing may come from elsewhere."""
    page, faults = browser.new_page(viewport={"width": 320, "height": 640}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.route(lambda url: not url.startswith(client.url), lambda r: faults.append(r) or r.abort())
    page.goto(client.url)
    page.get_by_label("API key").fill(KEY)
    yield page
    page.close()
    assert not faults


def test_the_keyboard_reaches_everything_on_a_phone(page, model):
    output, keyboard = page.locator("output"), page.keyboard
    page.get_by_label("Text in English").focus()
    keyboard.type("one two three")
    (found,) = model.search(["one two three"], nbest=4)
    expect(output).to_have_text(found.text)
    others = [*dict.fromkeys(hypothesis.text for hypothesis in found.hypotheses)][1:]
    expect(page.get_by_role("listitem")).to_have_text(others)
    way = {"l2r": "Left to right", "r2l": "Right to left"}[found.hypotheses[0].direction]
    expect(page.locator("#status")).to_contain_text(way)

    for affix in ("fünf", "vier"):
        keyboard.press("Tab")
        keyboard.type(affix)
    (forced,) = model.translate(["one two three"], prefixes=["fünf"], suffixes=["vier"])
    expect(output).to_have_text(forced)
    for key in ("Tab", "Tab", "Enter"):
        keyboard.press(key)
    expect(page.get_by_role("img")).to_be_visible()
    assert page.get_by_role("img").evaluate("image => image.naturalWidth") >= 760
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_markup_stays_text(page, model):
    markup, answer = "<script>alert(1)</script>", '<img src=x onerror="alert(2)">'
    page.get_by_text("Picture of the search").click()
    page.get_by_label("Text in English").fill("<script> one")
    expect(page.get_by_role("img")).to_be_visible()
    page.get_by_text("Picture of the search").click()
    written = {"translatedText": markup, "alternatives": [answer]}
    page.route("**/translate", lambda route: route.fulfill(json=written))
    page.get_by_label("Text in English").fill(markup)
    expect(page.locator("output")).to_have_text(markup)
    expect(page.get_by_role("listitem")).to_have_text([answer])


def test_an_answer_to_an_older_text_is_never_shown(page):
    text, output, held = page.get_by_label("Text in English"), page.locator("output"), []
    text.fill("1")
    expect(output).to_have_text("1")
    page.route("**/translate", lambda route: held.append(route), times=1)
    with page.expect_request("**/translate"):
        text.fill("2")
        assert output.text_content() == ""
    text.fill("3")
    expect(output).to_have_text("3")
    held[0].fulfill(json={"translatedText": "2"})
    page.wait_for_timeout(300)
    assert (output.text_content(), page.locator("#error").text_content()) == ("3", "")


def test_errors_take_the_place_of_the_translation(page):
    error = page.locator("#error")
    page.get_by_label("Text in English").fill("7")
    expect(page.locator("output")).to_have_text("7")
    page.get_by_label("API key").fill("wrong")
    expect(error).to_have_text("Invalid API key.")
    expect(page.locator("output")).to_be_empty()
    page.route("**/translate", lambda route: route.abort(), times=1)
    page.get_by_label("API key").fill(KEY)
    expect(error).to_have_text("The server cannot be reached.")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("output")).to_have_text("7")
    expect(error).to_be_empty()


def test_the_api_has_a_page_too(page):
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/translate", exact=True)).to_be_visible()
