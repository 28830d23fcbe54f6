import threading

from askonce.semantic.background import Background


def test_a_backlog_drops_large_jobs_first_and_never_an_urgent_one():
    background, held, done = Background(lambda: False), threading.Event(), []
    background.add(held.wait)
    for _ in range(100):
        background.add(lambda: done.append("large"), size=4 * 2**20)
    background.add(lambda: done.append("small"), size=1000)
    background.add(lambda: done.append("urgent"), urgent=True, size=4 * 2**20)
    held.set()
    background.finish(lambda: None)
    background.close()
    assert set(done) == {"large", "small", "urgent"}
    assert done.count("large") == 100 - background.dropped <= 8
