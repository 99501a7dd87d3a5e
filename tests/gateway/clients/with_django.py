"""Django's cache on django-redis, with no settings but the address."""

import json
import sys

from django.conf import settings
from django.core.cache import cache

settings.configure(CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache",
                                       "LOCATION": f"redis://127.0.0.1:{sys.argv[1]}"}})


def keys(name):
    return [f"{name}{n}" for n in range(100)]


def values(name):
    found = cache.get_many(keys(name))
    return [found.get(key) for key in keys(name)]


for name in map(str.strip, sys.stdin):
    cache.set_many({key: key for key in keys(name) + keys("spare")}, timeout=600)
    assert cache.delete_many(keys("spare")[:50]) == 50 and cache.delete_pattern("spare*") == 50
    print(json.dumps([values(name), values("before"), min(map(cache.ttl, keys(name)))]))
