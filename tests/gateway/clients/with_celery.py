"""Celery, with a tag on its broker's keys. Its results may be in any slot."""

import os
import sys
from pathlib import Path

from celery import Celery

app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.broker_transport_options = {"global_keyprefix": "{celery}"}


@app.task(name="touch")
def touch(path):
    Path(path).touch()
    return path


if __name__ == "__main__":
    for path in map(str.strip, sys.stdin):
        assert touch.delay(path).get(timeout=60) == path
        print('"sent"')
