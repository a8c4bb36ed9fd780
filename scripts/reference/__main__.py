"""Writes the generated pages into docs/reference."""

from reference.pages import PAGES

for path, generate in PAGES.items():
    path.write_text(generate(), encoding="utf-8")
