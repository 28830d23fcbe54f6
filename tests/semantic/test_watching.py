"""How trials show a change, and which hits are checked."""

import itertools
import random

import numpy as np

from askonce.semantic.auditing import AuditSchedule
from askonce.semantic.learning.evidence import WINDOW, Evidence, Findings, Trial
from askonce.semantic.learning.signs import Signs
from askonce.semantic.lookup import Audit

PLAIN = Signs(*[0] * 7)
ids = itertools.count(2)


def right(group=1, **about):
    return Trial(PLAIN, next(ids), group, 1, group, True, 0.02, established=True)._replace(**about)


def upset(group=1, **about):
    return right(group)._replace(group=1000 + group, novel=True)._replace(**about)


def after(*trials, before=None):
    calm = before or Evidence().including(Findings(trials=[right() for _ in range(200)]))
    return Evidence.unpack(
        calm.including(Findings(trials=[t._replace(record=next(ids)) for t in trials])).pack()
    )


def test_one_upset_pauses_the_hits_and_right_answers_soon_free_them():
    assert after().watch().suspicion == 0
    assert after(upset()).watch()[:4] == (1, False, 0, {1})
    assert after(upset(), right(2), right(3)).watch().suspicion < 0.2
    assert not after(upset(), right()).watch().doubted


def test_a_new_topic_is_no_change():
    for signs in PLAIN._replace(objected=1), PLAIN._replace(unseen=2.5):
        assert after(*[upset(group, signs=signs) for group in range(9)]).watch()[:4] == (0, False, 0, set())


def test_a_failed_audit_counts_however_unusual_its_question():
    assert after(upset(signs=PLAIN._replace(unseen=2.5), audit=Audit.SAMPLE)).watch().suspicion == 1


def test_only_new_answers_outdate_a_group():
    changed = after(*[upset()] * 4)
    assert changed.watch().outdated == {1: changed.trials["record"][-4]}
    assert not after(upset(), *[upset(novel=False)] * 9).watch().outdated
    assert not after(upset(), upset(), right(), upset(), upset()).watch().outdated


def test_an_alarm_lapses_if_its_groups_turn_out_to_be_one():
    evidence = after(*[upset(novel=False)] * 5)
    records = evidence.trials["record"][-5:].tolist()
    assert evidence.watch()[1:3] == (True, records[-1])
    assert evidence.including(Findings(moves=dict.fromkeys(records, 1))).watch()[:3] == (0, False, 0)


def test_a_real_alarm_outlasts_the_window_and_a_false_one_does_not():
    for failures, lasts in (1, False), (4, True):
        evidence = after(*[upset(group) for group in (1, 2, 3) for _ in range(failures)])
        assert evidence.watch().changed_at
        for _ in range(WINDOW // 50 + 10):
            evidence = after(*[right(9)] * 50, before=evidence)
        assert bool(evidence.watch().changed_at) is lasts


def test_misses_do_not_push_the_audits_out_of_the_window():
    trials = after(*[right(audit=Audit.SAMPLE)] * 30, *[right()] * (WINDOW + 100)).trials
    assert (len(trials), np.count_nonzero(trials["audit"])) == (WINDOW, 30)


def test_audits_keep_their_rate_and_bound_the_hits_between_two_trials():
    schedule = AuditSchedule(random.Random(0).random)
    assert 270 < sum(schedule.due(0.03, 1000) for _ in range(10_000)) < 330
    marks = "".join("a" if schedule.due(0.03, 5) else "h" for _ in range(1000))
    assert max(map(len, marks.split("a"))) == 5

    def after_a_miss():
        schedule.note_trial()
        return schedule.due(0, 5)

    assert not any(after_a_miss() for _ in range(100))
