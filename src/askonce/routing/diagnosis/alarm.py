"""Notice that the upstream reports no reuse where there should be some."""

import msgspec

from askonce.core.outcome import Usage
from askonce.routing.diagnosis.findings import Alarm

# Providers cache nothing shorter.
_LONG_PROMPT_TOKENS = 1024
# The chat template's opening tokens are reused whatever follows them.
_NEXT_TO_NOTHING = 0.02
_STREAK = 4
_MOST_MODELS = 64

_ZERO = "The upstream reports no cached tokens for long prompts that "
_SAME_START = _ZERO + (
    "start alike. Check that its prefix caching is on; Anthropic needs cache_control marks "
    "(prefix.cache_control = true), and replicas need to be listed one by one, not behind a load balancer."
)
_OTHER_START = _ZERO + "are much alike but differ near their start. `askonce doctor` says where."


def shows_reuse(usage: Usage) -> bool:
    return (usage.cached or 0) > (usage.prompt or 0) * _NEXT_TO_NOTHING


class _Streak(msgspec.Struct):
    length: int
    ended: float
    same_start: bool


class ZeroReuse:
    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}

    def note(self, model: str, usage: Usage, same_start: bool, started: float, ended: float) -> None:
        """Called for each answered prompt that is much like an earlier one."""
        if usage.cached is None or usage.prompt is None or usage.prompt < _LONG_PROMPT_TOKENS:
            return
        streak = self._streaks.get(model)
        if shows_reuse(usage):
            self._streaks.pop(model, None)
        elif streak is None:
            if len(self._streaks) < _MOST_MODELS:
                self._streaks[model] = _Streak(1, ended, same_start)
        # Requests that ran side by side had nothing to reuse from each other.
        elif started >= streak.ended:
            self._streaks[model] = _Streak(streak.length + 1, ended, same_start)

    def alarms(self) -> list[Alarm]:
        return [
            Alarm(model, _SAME_START if streak.same_start else _OTHER_START)
            for model, streak in self._streaks.items()
            if streak.length >= _STREAK
        ]
