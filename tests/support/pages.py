"""Reading the pages in a browser."""

from tests.support.daemon import READ_TOKEN


def sign_in(page, token=READ_TOKEN):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def cells(place, table):
    rows = place.locator(f"table.{table} tr:has(td)").all()
    return [[text.strip() for text in row.locator("td").all_text_contents()] for row in rows]


def brief(variant):
    return variant.partition("/")[2]


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def bar_of(page):
    return page.frame_locator("iframe").frame_locator("iframe")
