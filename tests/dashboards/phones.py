"""What a phone's screen cannot show without scrolling sideways."""

PHONE = {"viewport": {"width": 360, "height": 800}, "color_scheme": "dark"}

_OFF_SCREEN = """() => {
  const shown = "a, button, input, select, textarea, td, dd, p, pre, h1, h2, .badge";
  const off = [...document.querySelectorAll(shown)].filter((element) => {
    const { left, right, width } = element.getBoundingClientRect();
    return width > 1 && (left < 0 || right > innerWidth) && !element.closest(".chart");
  });
  const scrolled = [...document.querySelectorAll("html, .sheet, .tabs, .sections")]
    .filter((element) => element.scrollWidth > element.clientWidth + 1);
  return [...off, ...scrolled].map((element) => element.outerHTML.slice(0, 150));
}"""


def off_screen(page):
    page.wait_for_load_state()
    return page.evaluate(_OFF_SCREEN)
