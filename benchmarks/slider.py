"""Time from a slider's input to the painted figure, in Chromium, against a real server process."""

import os
from urllib.parse import urlencode

import click
import numpy as np
from tabulate import tabulate

from benchmarks.workload import run_empty_server
from privsurv._simulation import sample_noisy_status
from testing.browser import find_chromium, launch_chromium
from testing.cohorts import AGE_AND_SEX, create_cohort

TARGET_MS = 100
ALPHA = 1
RELEASE_SIZE = 250_000
VIEWS = {"one curve": {}, "by sex": {"by": "sex"}}
SLIDERS = {"value": "Value of age", "bandwidth": "Bandwidth of age"}

# A task queued from an animation frame runs once that frame has been painted.
_MOVE = """async (slider, fraction) => {
    const card = document.querySelector(".result");
    const chart = card.querySelector(".chart");
    const drawn = new Promise((resolve) => chart.once("plotly_react", resolve));
    slider.value = fraction * slider.max;
    const started = performance.now();
    slider.dispatchEvent(new Event("input"));
    if (!card.querySelector("[aria-busy=true]")) throw new Error("The move sent no request.");
    await drawn;
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const request = performance.getEntriesByType("resource").findLast(
        ({name}) => name.includes("/curves"));
    performance.clearResourceTimings();
    return [performance.now() - started, request.duration];
}"""


def _create_study(server, records):
    driver, rng = server.create_study(AGE_AND_SEX, alpha=ALPHA), np.random.default_rng(0)
    for start in range(0, records, RELEASE_SIZE):
        rows = create_cohort(min(RELEASE_SIZE, records - start), seed=start)
        noisy = sample_noisy_status(rows.died, ALPHA, rng)
        age = (rows.age + rng.random(len(rows))).round(2)
        driver.put(rows.days, noisy, ALPHA, age=age, sex=rows.sex).raise_for_status()
    return driver


def _time_moves(browser, driver, view, label, moves):
    """Return total and request milliseconds, for moves over the slider's whole range."""
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(f"{driver.url}/#{urlencode({'view': 'curves', 'at.age': 65} | view)}")
    page.get_by_label("Token", exact=True).filter(visible=True).fill(driver.analyst_token)
    page.keyboard.press("Enter")
    page.locator(".result .chart .main-svg").first.wait_for()
    page.locator("[aria-busy=true]").first.wait_for(state="detached")
    slider = page.get_by_label(label, exact=True).filter(visible=True)
    timings = [slider.evaluate(_MOVE, fraction) for fraction in np.linspace(0, 1, moves).tolist()]
    page.close()
    if errors:
        raise click.ClickException(f"The page reported errors: {errors}")
    return np.array(timings).T


@click.command(help=__doc__)
@click.option("--records", default=1_000_000, show_default=True)
@click.option("--moves", type=click.IntRange(2, 50), default=40, show_default=True)
def run_benchmark(records, moves):
    if find_chromium() is None:
        raise click.ClickException("Chromium is not on PATH. Install it.")
    rows = []
    with run_empty_server() as (server, _), launch_chromium() as browser:
        driver = _create_study(server, records)
        print(f"{driver.records:,} records, Chromium {browser.version}, {os.cpu_count()} cores\n")
        for view, parameters in VIEWS.items():
            for slider, label in SLIDERS.items():
                total, request = _time_moves(browser, driver, parameters, label, moves)
                percentiles = np.percentile(total, [50, 95, 100])
                within_target = f"{np.sum(total <= TARGET_MS)} of {moves}"
                rows.append([view, slider, *percentiles, np.median(request), within_target])
    header = ["view", "slider", "median ms", "95th", "slowest", "median request"]
    print(tabulate(rows, [*header, f"within {TARGET_MS} ms"], "github", floatfmt=".0f"))


if __name__ == "__main__":
    run_benchmark()
