"""`redis_clients.py redis PORT CLIENTS SECONDS`: redis-py on gevent, with a greenlet for each client."""

from gevent import monkey

monkey.patch_all()

import json
import sys
import time

import gevent
import redis


def ping_until(client, end):
    trips = 0
    while time.monotonic() < end:
        if not client.ping():
            sys.exit("error: a wrong reply to PING")
        trips += 1
    return trips


def main(_job, port, count, seconds):
    # A connection of its own spares each call the pool, and no timeout spares it a timer.
    options = {"single_connection_client": True, "socket_timeout": None}
    clients = [redis.Redis("127.0.0.1", int(port), **options) for _ in range(int(count))]
    start, cpu_before = time.monotonic(), time.process_time()
    greenlets = [gevent.spawn(ping_until, client, start + float(seconds)) for client in clients]
    trips = sum(greenlet.get() for greenlet in greenlets)
    rate, cpu = trips / (time.monotonic() - start), time.process_time() - cpu_before
    print(json.dumps({"requests": trips, "rate": rate, "cpu_us": cpu * 1e6 / trips}))


main(*sys.argv[1:])
