"""Browser tests of the page. They form a package so that they can share one Chromium."""
