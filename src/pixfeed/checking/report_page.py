"""The HTML report of `pixfeed verify`: one page, with no scripts and no other files."""

import base64
import html
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from pixfeed.base.errors import printable
from pixfeed.base.files import PathLike, atomic_write
from pixfeed.checking import summaries
from pixfeed.checking.findings import CheckedSplit, Copies
from pixfeed.dataset import access
from pixfeed.dataset.dataset import Dataset
from pixfeed.viewing.sheets import fitted
from pixfeed.viewing.show import show

_THUMBNAIL_SIDE = 128
_EXAMPLES = 14
_MOST_GROUPS, _MOST_COPIES = 200, 8  # beyond these, copies are named without a thumbnail
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62em; margin: 2em auto;
       padding: 0 1em; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #ccc; margin-top: 1.6em }
img { max-width: 100% }
.bad { color: #b3261e } .good { color: #1b6e2d }
.row { display: flex; flex-wrap: wrap; gap: 0 2em; align-items: start }
.row > section { flex: 1 1 24em }
.group { display: flex; flex-wrap: wrap; gap: 1em; padding: .7em 0; border-top: 1px solid #eee }
figure { margin: 0; width: 14em; font-size: 13px }
.counts { max-height: 24em; overflow-y: auto }
table { width: 100%; border-spacing: .5em 0 }
td:nth-child(2) { text-align: right; white-space: nowrap } td:nth-child(3) { width: 45% }
.bar { background: #4a7ebb; height: .8em }
</style>"""


def _escaped(value: object) -> str:
    """Escape a name from the data for HTML. File names need not be valid Unicode."""
    return html.escape(printable(str(value)).encode(errors="backslashreplace").decode())


def _img_tag(image: Image.Image, description: str) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{_escaped(description)}" src="data:image/jpeg;base64,{data}">'


def _bar_chart(title: str, counts: Mapping[str, int]) -> str:
    most = max([1, *counts.values()])
    rows = "".join(
        f"<tr><td>{_escaped(name)}<td>{count:,}"
        f'<td><div class="bar" style="width:{count / most:.1%}"></div>'
        for name, count in counts.items()
    )
    table = f'<div class="counts"><table>{rows}</table></div>'
    return f"<section><h3>{_escaped(title)}</h3>{table}</section>"


def _bullet_list(texts: Sequence[object]) -> str:
    return "<ul>" + "".join(f"<li>{_escaped(text)}" for text in texts) + "</ul>" if texts else ""


def _split_section(name: str, ds: Dataset) -> str:
    parts = [f"<h2>{_escaped(name)}: {len(ds):,} readable rows</h2>"]
    if len(ds) and ds.schema.image_key in ds.columns:
        sheet = show(ds[access.sample_rows(ds.node, _EXAMPLES)], columns=7, size=_THUMBNAIL_SIDE)
        parts.append(_img_tag(sheet, f"Examples from {name}"))
    parts.append('<div class="row">')
    for column, unit, counts in summaries.class_counts(ds):
        parts.append(_bar_chart(f"Classes of {column} ({unit})", counts))
    if sizes := summaries.image_sizes(ds):
        others = sizes["rows"] - sum(sizes["commonest"].values())
        counts = sizes["commonest"] | ({"other sizes": others} if others else {})
        parts.append(_bar_chart(f"Height x width of {sizes['rows']:,} images", counts))
    return "".join([*parts, "</div>", _bullet_list([f"Assumed: {it}" for it in ds.assumptions])])


def _group_section(group: Copies, splits: Mapping[str, CheckedSplit]) -> str:
    figures = []
    for copy in group.rows[:_MOST_COPIES]:
        ds = splits[copy.split].good
        assert ds is not None
        pixels = ds.select(ds.schema.image_key)[copy.row][ds.schema.image_key]
        about = ", ".join(filter(None, (copy.split, copy.label)))
        caption = f"<figcaption><b>{_escaped(about)}</b><br>{_escaped(copy.name)}</figcaption>"
        thumbnail = _img_tag(fitted(pixels, _THUMBNAIL_SIDE), copy.name)
        figures.append(f"<figure>{thumbnail}{caption}</figure>")
    more = _bullet_list([f"{copy.split}: {copy.name}" for copy in group.rows[_MOST_COPIES:]])
    return f'<div class="group">{"".join(figures)}</div>{more}'


def write_report(
    path: PathLike,
    source: str,
    verdict: str,
    problems: Sequence[str],
    splits: Mapping[str, CheckedSplit],
    copies: Mapping[str, Sequence[Copies]],
) -> None:
    """Write the report page. `copies` maps each heading to its groups of copies."""
    is_good = not problems and not any(it.is_leak for some in copies.values() for it in some)
    title = f"Check of {_escaped(source)}"
    parts = [_HEAD, f"<title>{title}</title><h1>{title}</h1>"]
    parts.append(f'<p class="{"good" if is_good else "bad"}">{_escaped(verdict)}</p>')
    if problems:
        parts += [f"<h2>Bad files and annotations: {len(problems):,}</h2>", _bullet_list(problems)]
    for heading, groups in copies.items():
        parts.append(f"<h2>{_escaped(heading)}: {len(groups):,}</h2>")
        parts += [_group_section(group, splits) for group in groups[:_MOST_GROUPS]]
        parts.append(_bullet_list(groups[_MOST_GROUPS:]))
    parts += [_split_section(name, it.good) for name, it in splits.items() if it.good is not None]
    with atomic_write(path) as file:
        file.write("\n".join(parts).encode())
