"""redis-py with no settings. Its pipelines are transactions."""

import json
import sys

import redis

client = redis.Redis(port=int(sys.argv[1]), decode_responses=True)


def keys(name):
    return [f"{name}{n}" for n in range(100)]


for name in map(str.strip, sys.stdin):
    pipe = client.pipeline().mset({key: key for key in keys(name)})
    for key in keys(name):
        pipe.expire(key, 600)
    pipe.execute()
    for key in keys(name):
        pipe.ttl(key)
    print(json.dumps([client.mget(keys(name)), client.mget(keys("before")), min(pipe.execute())]))
