"""RQ, with a tag on its keys. Its transactions follow WATCH, so the gateway cannot split them."""

import os
import sys
import time

import redis
import rq.results


def tag_keys():
    """RQ has no setting for its prefix, which is spelled out in many modules and classes."""
    modules = [module for name, module in sys.modules.items() if name.startswith("rq.")]
    classes = [item for module in modules for item in vars(module).values()
               if isinstance(item, type)]
    for owner in modules + classes:
        for name, value in list(vars(owner).items()):
            if isinstance(value, str) and value.startswith("rq:"):
                setattr(owner, name, "{rq}" + value[2:] if "{0}" not in value
                        else "{{rq}}" + value[2:])
    rq.results.get_key = "{{rq}}:results:{}".format
    rq.results.Result.get_key = staticmethod(rq.results.get_key)


tag_keys()
connection = redis.from_url(os.environ["REDIS_URL"])
queues = [rq.Queue(name, connection=connection) for name in ("urgent", "usual")]
if sys.argv[1:] == ["work"]:
    rq.Worker(queues, connection=connection).work()
else:
    for path in map(str.strip, sys.stdin):
        first = queues[0].enqueue("os.getpid")
        last = queues[1].enqueue("os.mknod", path, depends_on=first)
        while last.get_status() != "finished":
            time.sleep(0.05)
        print('"sent"')
