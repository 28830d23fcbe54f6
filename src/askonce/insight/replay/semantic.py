"""The semantic tier in a replay: it starts empty, learns in step with the log, and is judged by it."""

from askonce.core.outcome import Outcome, Result
from askonce.exchange.stored import unpack
from askonce.insight.logs.answers import judged
from askonce.insight.logs.rows import Row
from askonce.insight.replay.stage import Stage
from askonce.runtime.blocking import run
from askonce.semantic.attaching import attach


class SemanticTrial:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._advisor = run(attach(stage.assembly, throwaway=True))
        # Only now: `attach` names what is missing if the semantic extra is not installed.
        from askonce.insight.replay.referee import Referee

        self.referee = Referee(stage.assembly.settings.semantic.error_budget)

    def see(self, outcome: Outcome, row: Row) -> None:
        self._advisor.tier.catch_up()
        turn = self._stage.turn
        if turn is None or not turn.plan.asks or outcome.result is Result.HIT:
            return
        answer = judged(turn.plan, row, row.response).answer if row.response and row.status == 200 else None
        if not (logged := turn.api.text(answer) if answer else row.answer):
            return
        self.referee.read(logged)
        if outcome.result is Result.SEMANTIC and turn.copy is not None:
            self.referee.judge(turn.api.text(unpack(turn.copy.payload).answer) or "", logged, row.line)

    def close(self) -> None:
        self._advisor.close()
