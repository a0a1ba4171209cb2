"""Times the page of 20 robots and 50,000 reports: PYTHONPATH=test python THIS_FILE"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import chromium
import numpy as np
from report_logs import DAY, Log

ROBOTS, REPORTS = 20, 50_000
SITES = ("Ground", "Mezzanine", "Cold store", "Dispatch")
ENDS = {"cleared": 0.85, "expired": 0.08, "dismissed": 0.05, None: 0.02}
PAINTED = "new Promise(f => requestAnimationFrame(() => setTimeout(() => f(performance.now()))))"


def write_fleet(folder):
    """A month, with a tenth of the spills at one leak, and a photo of each that is not cleared."""
    rng, folders = np.random.default_rng(0), []
    for robot in range(ROBOTS):
        log, photos = Log(f"amr-{robot}", f"store{robot}"), []
        for minutes_ago in np.sort(rng.uniform(0, 30 * DAY, REPORTS // ROBOTS))[::-1]:
            centre = rng.normal(20, 0.5, 2) if rng.random() < 0.1 else rng.uniform(0, (80, 50))
            end = rng.choice(list(ENDS), p=list(ENDS.values()))
            after = min(rng.lognormal(2.5, 1), minutes_ago)
            number = log.spill(minutes_ago, centre, end, after, site=rng.choice(SITES))
            photos += [number] * (end != "cleared")
        folders.append(log.write(folder / log.robot, photos=photos, plans=SITES))
    return folders


def main():
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "page.html")
        program = "import sys; from lqdm_ros.cli import main; sys.exit(main())"
        command = [sys.executable, "-c", program, "report", *write_fleet(out.parent), "--out", out]
        start = time.perf_counter()
        subprocess.run(command, check=True)
        seconds = time.perf_counter() - start
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"made in {seconds:.1f} s ({used.ru_utime + used.ru_stime:.1f} s of CPU)")
        print(f"{used.ru_maxrss / 1e3:.0f} MB of memory; the page has {out.stat().st_size:,} bytes")
        with chromium.launch() as browser:
            for _ in range(3):
                page = browser.new_page()
                session = page.context.new_cdp_session(page)
                session.send("Performance.enable")
                page.goto(out.as_uri())
                seconds = page.evaluate(PAINTED) / 1000
                metrics = session.send("Performance.getMetrics")["metrics"]
                (cpu,) = (each["value"] for each in metrics if each["name"] == "ProcessTime")
                print(f"opened in {seconds:.2f} s ({cpu:.2f} s of CPU): {page.title()}")
                page.close()


if __name__ == "__main__":
    main()
