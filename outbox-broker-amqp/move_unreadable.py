"""Moves messages that the subscriber cannot read from QUEUE to QUEUE.unreadable.

Usage: python3 move_unreadable.py AMQP_URL QUEUE

It needs `pip install 'pika<2'`. The other messages stay, in their order.
"""

import sys
from typing import Any

import pika

# As much as a subscriber fetches. A quorum queue keeps its order only if all that
# was given back is taken, and given back, together.
PREFETCH = 1280


def is_readable_header(value: object) -> bool:
    if isinstance(value, dict):
        # pika leaves a name as bytes if it is not UTF-8.
        if any(isinstance(name, bytes) for name in value):
            return False
        value = list(value.values())
    return not isinstance(value, list) or all(map(is_readable_header, value))


def is_readable(delivery: object, properties: pika.BasicProperties) -> bool:
    fields = [*vars(delivery).values(), *vars(properties).values()]
    all_text = not any(isinstance(field, bytes) for field in fields)
    return all_text and is_readable_header(properties.headers)


def main(url: str, queue: str) -> None:
    aside = f"{queue}.unreadable"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel: Any = connection.channel()
        if channel.queue_declare(queue, passive=True).method.consumer_count:
            sys.exit(f"{queue} has a consumer; stop it first")
        channel.queue_declare(aside, durable=True)
        channel.confirm_delivery()
        channel.basic_qos(prefetch_count=PREFETCH)
        moved = 0
        for delivery, properties, body in channel.consume(queue, inactivity_timeout=3):
            if delivery is None:
                break
            if is_readable(delivery, properties):
                continue
            # These would have the copy expire, be refused, or go to other queues too.
            properties.expiration = properties.user_id = None
            (properties.headers or {}).pop("CC", None)
            properties.delivery_mode = 2
            channel.basic_publish("", aside, body, properties, mandatory=True)
            channel.basic_ack(delivery.delivery_tag)
            moved += 1
            print(f"moved a message with the routing key {delivery.routing_key!r}")
        print(f"{moved} moved to {aside}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
