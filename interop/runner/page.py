"""A page of scripts, style sheets and images that reports what the browser made of them."""

import json
import re
from pathlib import Path

from .checks import require

# Once loaded, the page counts the resources that took effect and names the protocols that brought them.
REPORT = """<script>
onload = () => {
  const root = getComputedStyle(document.documentElement);
  const sheets = [...document.querySelectorAll("link[rel=stylesheet]")]
    .filter(link => root.getPropertyValue("--" + link.id).trim() === "1");
  const images = [...document.images].filter(image => image.naturalWidth === 7);
  const entries = performance.getEntries().filter(entry => "nextHopProtocol" in entry);
  document.querySelector("pre").textContent = JSON.stringify({
    working: scripts + sheets.length + images.length,
    protocols: [...new Set(entries.map(entry => entry.nextHopProtocol))],
  });
};
</script>"""


def write_page(www: Path, sizes: list[int]) -> None:
    tags = []
    for index, size in enumerate(sizes):
        name = f"r{index}"
        suffix, content, tag = [
            ("js", "scripts++;", f'<script src="{name}.js"></script>'),
            ("css", f":root {{ --{name}: 1 }}", f'<link id="{name}" rel="stylesheet" href="{name}.css">'),
            ("svg", '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>', f'<img src="{name}.svg">'),
        ][index % 3]
        (www / f"{name}.{suffix}").write_text(content.rjust(size))
        tags.append(tag)
    head = '<!doctype html><link rel="icon" href="data:,"><script>let scripts = 0;</script><pre></pre>'
    (www / "index.html").write_text("\n".join([head, *tags, REPORT]))


def check_page(dom: str, resources: int) -> None:
    found = re.search(r"<pre>(\{.*?\})</pre>", dom)
    report = json.loads(found[1]) if found else None
    require(report == {"working": resources, "protocols": ["h3"]}, f"the page reported {report}")
