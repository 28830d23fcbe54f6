"""A report in the terminal."""

from io import TextIOWrapper

from rich.console import Console
from rich.table import Table
from rich.text import Text

from askonce.insight.replay.report import Report
from askonce.insight.replay.wording import curve_sections, headline, sections, verdict


def show(report: Report, console: Console) -> None:
    if isinstance(console.file, TextIOWrapper):
        # Not every terminal or Windows pipe has ≈, × and µ.
        console.file.reconfigure(errors="replace")
    console.print(Text(headline(report), "bold"))
    console.print(Text(verdict(report), "yellow" if report.latency.pays is False else ""))
    for section in (*sections(report), *curve_sections(report)):
        table = Table(box=None, show_header=bool(section.headings), header_style="dim", padding=(0, 0, 0, 2))
        for index, heading in enumerate(section.headings or ("", "")):
            table.add_column(heading, justify="right" if index else "left")
        for row in section.rows:
            table.add_row(*map(Text, row))
        console.print(Text(f"\n{section.title}", "bold"), table, sep="")
    for note in report.notes:
        console.print(Text(f"\n{note}"))
