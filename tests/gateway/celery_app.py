"""A Celery application whose keys share one slot, as Celery needs on any Redis Cluster."""

from pathlib import Path

from celery import Celery

app = Celery()
app.conf.broker_transport_options = {"global_keyprefix": "{celery}"}


@app.task(name="touch")
def touch(path):
    Path(path).touch()
