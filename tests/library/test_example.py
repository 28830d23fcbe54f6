import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_help_desk():
    environ = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    command = [sys.executable, ROOT / "examples" / "help_desk.py"]
    printed = subprocess.run(command, env=environ, check=True, capture_output=True, text=True).stdout
    assert [(line.split()[0], line.split(" -> ")[1]) for line in printed.splitlines() if "->" in line] == [
        ("miss", "Refunds are paid within 14 days."),
        ("hit", "Refunds are paid within 14 days."),
        ("miss", "Refunds are paid as store credit."),
        ("miss", "Shipping is free above 50 euros."),
        ("miss", "Refunds are paid within 30 days."),
        ("hit", "Shipping is free above 50 euros."),
        ("hit", "Refunds are paid as store credit."),
        ("miss", "Salaries rise by 3 percent in April."),
        ("hit", "Salaries rise by 3 percent in April."),
        ("miss", "I do not know."),
    ]


def test_a_type_checker_sees_through_the_decorators(tmp_path):
    (tmp_path / "program.py").write_text(
        "from askonce import AsyncCache, Cache\n"
        "@Cache().memoize(ttl=5)\n"
        "def search(question: str) -> list[str]: ...\n"
        "@AsyncCache().memoize\n"
        "async def count(question: str) -> int: ...\n"
        "reveal_type(search)\n"
        "reveal_type(count)\n"
        "Cache(tll=5)\n"
    )
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    printed = printed.replace("builtins.", "")
    assert "def (question: str) -> list[str]" in printed
    assert "Any, Any, int]" in printed
    assert 'Unexpected keyword argument "tll"' in printed
