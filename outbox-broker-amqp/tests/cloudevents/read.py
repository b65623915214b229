"""Prints a queue's first message as the official CloudEvents SDK reads it.

Usage: read.py URL QUEUE
"""

import sys
from typing import cast

import pika
from cloudevents.core.bindings.rabbitmq import RabbitMQMessage, from_rabbitmq
from cloudevents.core.formats.json import JSONFormat


def main(url: str, queue: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        _, properties, body = connection.channel().basic_get(queue, auto_ack=True)
    if properties is None or body is None:
        sys.exit(f"{queue} is empty")
    headers = cast(dict[str, str], properties.headers)
    content_type = cast(str | None, properties.content_type)
    event = from_rabbitmq(RabbitMQMessage(headers, content_type, body), JSONFormat())
    sys.stdout.buffer.write(JSONFormat().write(event))


if __name__ == "__main__":
    main(*sys.argv[1:])
