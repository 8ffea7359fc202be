"""Open a page in headless Chromium, and say what a reader would find there."""

import html
import json
import os
import re
import shutil
import subprocess
from tempfile import TemporaryDirectory

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)

# The report allows no script, so a page around it does the looking.
_FRAME = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function look(frame) {
  const page = frame.contentDocument;
  const all = (query, root = page) => [...root.querySelectorAll(query)];
  const within = (inner, outer) => inner.left >= outer.left - 6 && inner.right <= outer.right + 6
    && inner.top >= outer.top - 6 && inner.bottom <= outer.bottom + 6;
  const box = element => element.getBoundingClientRect();
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    tags: [...new Set(all("*").map(element => element.localName))],
    attributes: [...new Set(all("*").flatMap(element => element.getAttributeNames()))],
    overflows: page.documentElement.scrollWidth > frame.clientWidth,
    astray: all("svg *:not(title, g)").filter(mark => mark.getBBox().width
      && !within(box(mark), box(mark.ownerSVGElement))).map(mark => mark.outerHTML.slice(0, 99)),
    sections: Object.fromEntries(all("section").map(section => [section.id, {
      axes: all("text.name", section).map(name => name.textContent),
      dots: all("circle", section).filter(dot => box(dot).width > 1).length,
      lines: all("polyline", section).map(line => line.points.length),
      tiles: all("figure", section).map(tile => [
        ...all("bdi, small", tile).map(text => text.textContent),
        tile.firstChild.naturalWidth > 0 && box(tile.firstChild).height > 80]),
      rows: all("tbody tr", section).map(row => [...row.cells].map(cell => cell.textContent)),
    }])),
  });
}
</script><iframe src="URL" style="width:WIDTHpx;height:800px;border:0" onload="look(this)"></iframe>
"""


def look_at(page, width=1200):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not on PATH")
    frame = page.with_name("frame.html")
    frame.write_text(_FRAME.replace("WIDTH", str(width)).replace("URL", page.as_uri()), "utf-8")
    flags = _FLAGS.split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # it will not start as root otherwise
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [chromium, *flags, f"--user-data-dir={profile}", frame.as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
